#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "packlane/tensor/op.h"

namespace packlane {

/// Where a value comes from. A weight is any tensor that had values when the trace met it.
enum class NodeKind : uint8_t { kInput, kWeight, kState, kOp };

/// A value of a trace, with the facts that it carries.
struct TensorRef {
  size_t slot;
  TensorSpec spec;

  [[nodiscard]] std::optional<std::string> identity() const { return spec.identity(); }
  [[nodiscard]] std::optional<TensorEncoding> encoding() const { return spec.tensor_encoding(); }
  [[nodiscard]] std::optional<BlockOrder> block_order() const { return spec.block_order(); }
};

struct TapeEntry {
  NodeKind kind;
  std::vector<TensorRef> results;
  /// For an op.
  const Op* op = nullptr;
  Attributes attributes = {};
  std::vector<TensorRef> operands = {};
  /// For a weight.
  std::optional<TensorData> data = std::nullopt;
};

/// What a function did, in order.
struct Tape {
  struct Update {
    TensorRef state;
    TensorRef value;
  };

  std::string name;
  std::vector<TapeEntry> entries = {};
  std::vector<TensorRef> outputs = {};
  std::vector<Update> updates = {};
};

/// Records the ops that this thread calls, from construction until `finish`.
class Trace {
 public:
  /// The name is that of the function in the module.
  explicit Trace(std::string name);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  /// An argument. A packed one is passed as its bytes.
  Tensor input(const TensorSpec& spec);
  /// A named tensor that keeps its value between calls, and that functions share. It starts as
  /// zeros.
  Tensor state(const std::string& name, const TensorSpec& spec);
  /// Gives a state its value for the next call.
  void update(const Tensor& state, const Tensor& value);

  Tape finish(const Tensors& outputs);

 private:
  class Session;
  Session& session();

  std::unique_ptr<Session> session_;
};

}  // namespace packlane
