#include "ops/nn/dense_attention.h"

#include "backends/cpu/dispatch.h"
#include "kernels/abi/dense_attention.h"

namespace packlane::cpu {
namespace {

/// With fewer queries, most of the kernel's lanes would be idle.
constexpr int64_t kFewestDenseQueries = 4;

SsaValues emit_dense_attention(ConversionContext& context, const Node& node,
                               const SsaValues& operands) {
  const Shape& queries = operands[0].spec.shape;
  const Shape& values = operands[2].spec.shape;
  Dispatch dispatch(context);
  kernels::DenseAttention call = {.queries = dispatch.read(operands[0]),
                                  .keys = dispatch.read(operands[1]),
                                  .values = dispatch.read(operands[2]),
                                  .batch = as_size(queries[0]),
                                  .heads = as_size(queries[2]),
                                  .query_count = as_size(queries[1]),
                                  .key_count = as_size(values[1]),
                                  .key_size = as_size(queries[3]),
                                  .value_size = as_size(values[3]),
                                  .scale = node.attributes.number("scale")};
  if (operands.size() > 3) {
    const Shape& bias = operands[3].spec.shape;
    call.bias = dispatch.read(operands[3]);
    for (size_t axis = 0; axis < bias.size(); ++axis) {
      call.bias_strides[axis] = bias[axis] == 1 ? 0 : as_size(strides_of(bias)[axis]);
    }
  }
  call.y = dispatch.write(node.outputs[0]);
  dispatch.call("dense_attention", call);
  return dispatch.emit("attention", kBalancedGroups);
}

std::optional<Obstacle> dense_attention_obstacle(const TensorSpecs& operands,
                                                 const Attributes& /*attributes*/) {
  const size_t value_size = as_size(operands[2].shape[3]);
  const bool fits =
      operands[0].shape[1] >= kFewestDenseQueries && value_size % kernels::kDenseValueStep == 0 &&
      std::max(as_size(operands[0].shape[3]), value_size) <= kernels::kMaxDenseHeadSize;
  return fits ? std::nullopt : std::optional(Obstacle{});
}

}  // namespace

std::vector<Kernel> dense_attention_kernels() {
  return {{&kDenseAttentionOp, emit_dense_attention, dense_attention_obstacle}};
}

}  // namespace packlane::cpu
