// What the kernels that write and read a KV cache share.
#pragma once

#include "backends/gpu/kernels/matrix.h"
#include "backends/gpu/kernels/sequences.h"
#include "backends/gpu/language/tensor_code.h"
#include "hlo/mlir_text.h"
#include "ops/nn/attention.h"

namespace packlane::gpu {

/// A thread reads up to this many values of a cached vector at once: 16 bytes of f16.
inline constexpr int64_t kCacheGroupSize = 8;

struct AttentionCall : NamedOperands<SsaValue> {
  AttentionCall(const SsaValues& operands, const Attributes& settings)
      : NamedOperands(operands, settings), sizes({specs_of(operands), settings}) {}

  /// A latent cache holds its values in its keys.
  [[nodiscard]] const SsaValue& value_cache() const {
    return (*this)[has("value_cache") ? "value_cache" : "key_cache"];
  }

  /// The row of either cache that holds a position. One beyond the context gets the last.
  [[nodiscard]] Scalar cache_row(Scalar slot, Scalar kv_head, Scalar position) const {
    const Scalar place =
        attributes.flag("ring") ? position % sizes.capacity : minimum(position, sizes.capacity - 1);
    return (slot * sizes.kv_heads + kv_head) * sizes.capacity + place;
  }

  /// Applies a function of the op's call to `count` heads of one row, from `first_head` on.
  Arrays evaluate_heads(
      Launch& launch, Scalar row, Scalar first_head, int64_t count,
      const std::function<Tensors(const NamedOperands<Tensor>&)>& function) const {
    Arrays inputs;
    for (const std::string& role : roles()) {
      const SsaValue& operand = (*this)[role];
      const Shape& shape = operand.spec.shape;
      if (role == "queries" || role == "keys" || role == "values") {
        const int64_t size = role == "values" ? sizes.value_size : sizes.key_size;
        inputs.push_back(
            window_of(launch.read(operand), {1, count * size}, row * shape[1] + first_head * size));
      } else if (role == "cosines" || role == "sines") {
        inputs.push_back(window_of(launch.read(operand), {1, shape[1]}, row * shape[1]));
      } else {
        inputs.push_back(window_of(launch.read(operand), shape));
      }
    }
    return evaluate_together(
        launch, [&](const Tensors& x) { return function({x, attributes}); }, inputs);
  }

  AttentionSizes sizes;
};

/// Writes the keys and values of the batch, and puts the new caches in the call.
void emit_cache_write(ConversionContext& context, AttentionCall& call);

}  // namespace packlane::gpu
