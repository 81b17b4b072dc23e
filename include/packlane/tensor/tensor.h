#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "packlane/tensor/tensor_data.h"
#include "packlane/tensor/tensor_spec.h"

namespace packlane {

/// A cheap handle to an immutable tensor. Ops compute at once, except while a trace is recording:
/// then they give tensors that have a spec but no values.
class Tensor {
 public:
  /// The spec gets the data's encoding, and its order if that is not the files' ROW_MAJOR.
  explicit Tensor(TensorData data);
  Tensor(Shape shape, std::vector<float> values);
  Tensor(Shape shape, std::vector<int32_t> values);

  [[nodiscard]] const TensorSpec& spec() const { return *spec_; }
  [[nodiscard]] const Shape& shape() const { return spec_->shape; }
  [[nodiscard]] DType dtype() const { return spec_->dtype; }
  [[nodiscard]] int64_t rank() const { return spec_->rank(); }
  /// A negative axis counts from the end.
  [[nodiscard]] int64_t size(int64_t axis) const;

  /// The same values as a weight. Only named tensors go into an archive. In a trace, values that
  /// depend on no input and no state are computed at once.
  [[nodiscard]] Tensor named(const std::string& identity) const;
  /// The same values with other metadata. A block order stated here is the one that the module and
  /// the archive will have; the data keeps its own. Shape, type and encoding must stay.
  [[nodiscard]] Tensor with_spec(TensorSpec spec) const;

  [[nodiscard]] bool is_traced() const { return data_ == nullptr; }
  /// Throws for a traced tensor.
  [[nodiscard]] TensorData data() const;
  /// The values, decoded and converted as by `cast`.
  [[nodiscard]] std::vector<float> to_floats() const;
  [[nodiscard]] std::vector<int32_t> to_ints() const;

 private:
  friend struct TensorAccess;
  Tensor() = default;

  std::shared_ptr<const TensorSpec> spec_;
  std::shared_ptr<const TensorData> data_;
  /// A packed matrix seen transposed. Its blocks cannot turn, so `data_` is the original.
  bool transposed_ = false;
  /// For a traced tensor: which trace, and which of its values.
  uint64_t trace_ = 0;
  size_t slot_ = 0;
};

using Tensors = std::vector<Tensor>;

}  // namespace packlane
