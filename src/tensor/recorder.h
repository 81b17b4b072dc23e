// The seam between the ops and a trace.
#pragma once

#include "packlane/tensor/op.h"

namespace packlane {

class Recorder {
 public:
  virtual ~Recorder() = default;
  virtual Tensors record(const Op& op, const Tensors& operands, const Attributes& attributes,
                         const TensorSpecs& results) = 0;
  /// The values of a traced tensor, if they can be known without running the function.
  virtual std::optional<Tensor> fold(const Tensor& /*traced*/) { return std::nullopt; }
};

/// Sends this thread's ops to `recorder` until the scope ends. A null one makes them eager.
class RecorderScope {
 public:
  explicit RecorderScope(Recorder* recorder);
  RecorderScope(const RecorderScope&) = delete;
  RecorderScope& operator=(const RecorderScope&) = delete;
  ~RecorderScope();

 private:
  Recorder* outer_;
};

bool is_recording();

/// x itself if it has values. For a traced tensor, its values if only weights decide them.
std::optional<Tensor> constant_value(const Tensor& x);

/// The parts of a Tensor that are not public.
struct TensorAccess {
  static Tensor traced(TensorSpec spec, uint64_t trace, size_t slot);
  static uint64_t trace(const Tensor& tensor) { return tensor.trace_; }
  static size_t slot(const Tensor& tensor) { return tensor.slot_; }
  static const std::shared_ptr<const TensorData>& data(const Tensor& tensor) {
    return tensor.data_;
  }

  static bool is_transposed(const Tensor& tensor) { return tensor.transposed_; }
  /// Transposes a packed matrix that has values, or undoes that, without touching its bytes.
  static Tensor flipped(const Tensor& tensor);
};

}  // namespace packlane
