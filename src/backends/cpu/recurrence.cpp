#include "ops/nn/recurrence.h"

#include "backends/cpu/dispatch.h"
#include "kernels/abi/recurrence.h"
#include "ops/nn/causal_conv.h"

namespace packlane::cpu {
namespace {

SsaValues emit_causal_conv(ConversionContext& context, const Node& node,
                           const SsaValues& operands) {
  const NamedOperands<SsaValue> call(operands, node.attributes);
  const Shape& x = call["x"].spec.shape;
  Dispatch dispatch(context);
  dispatch.call("causal_conv",
                kernels::CausalConv{.x = dispatch.read(call["x"]),
                                    .weight = dispatch.read(call["weight"]),
                                    .bias = dispatch.read(call.find("bias")),
                                    .input_gate = dispatch.read(call.find("input_gate")),
                                    .output_gate = dispatch.read(call.find("output_gate")),
                                    .y = dispatch.write(node.outputs[0]),
                                    .state = dispatch.update(call["state"]),
                                    .channels = as_size(x[1]),
                                    .taps = as_size(call["weight"].spec.shape[1]),
                                    .has_silu = node.attributes.flag("silu"),
                                    .batch = dispatch.sequences(
                                        BatchShape::of(node.attributes, x[0]), call["span"])});
  return dispatch.emit("convolution", 1);
}

std::optional<Obstacle> causal_conv_obstacle(const TensorSpecs& operands,
                                             const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const Shape& weight = call["weight"].shape;
  if (weight[0] % kernels::kChannelStep != 0 || as_size(weight[1]) > kernels::kMaxTaps) {
    return Obstacle{call.index_of("state"), "the tuned convolution does not take these sizes"};
  }
  return std::nullopt;
}

SsaValues emit_recurrence(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const NamedOperands<SsaValue> call(operands, node.attributes);
  const RecurrenceSizes sizes({specs_of(operands), node.attributes});
  const int64_t key_bytes = sizes.key_heads * sizes.key_size * size_of(DType::kF32);
  const int64_t value_bytes = sizes.value_heads * sizes.value_size * size_of(DType::kF32);
  const bool is_delta_rule = node.op == &kDeltaRuleOp;
  Dispatch dispatch(context);
  const Address mixed = dispatch.read(call["mixed"]);
  dispatch.call("recurrence", kernels::Recurrence{
                                  .queries = mixed + (is_delta_rule ? 0 : value_bytes + key_bytes),
                                  .keys = mixed + (is_delta_rule ? key_bytes : value_bytes),
                                  .values = mixed + (is_delta_rule ? 2 * key_bytes : 0),
                                  .stride = as_size(call["mixed"].spec.shape[1]),
                                  .steps = dispatch.read(call["steps"]),
                                  .step_bias = dispatch.read(call["step_bias"]),
                                  .decay_rate = dispatch.read(call["decay_rate"]),
                                  .gate = dispatch.read(call["gate"]),
                                  .beta = dispatch.read(call.find("beta")),
                                  .norm = dispatch.read(call.find("norm")),
                                  .skip = dispatch.read(call.find("skip")),
                                  .y = dispatch.write(node.outputs[0]),
                                  .state = dispatch.update(call["state"]),
                                  .epsilon = node.attributes.number("epsilon", 0),
                                  .key_heads = as_size(sizes.key_heads),
                                  .value_heads = as_size(sizes.value_heads),
                                  .key_size = as_size(sizes.key_size),
                                  .value_size = as_size(sizes.value_size),
                                  .tiles_key_heads = node.attributes.flag("tiles_key_heads"),
                                  .batch = dispatch.sequences(sizes.batch, call["span"])});
  return dispatch.emit("recurrence", sizes.batch.rows > 1 ? 4 : 1);
}

std::optional<Obstacle> recurrence_obstacle(const TensorSpecs& operands,
                                            const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const RecurrenceSizes sizes(call);
  if (sizes.key_size % kernels::kChannelStep != 0 ||
      sizes.value_size % kernels::kChannelStep != 0 ||
      as_size(sizes.key_size) > kernels::kMaxRecurrentKeySize) {
    return Obstacle{call.index_of("state"), "the tuned recurrence does not take this head size"};
  }
  return std::nullopt;
}

}  // namespace

std::vector<Kernel> recurrence_kernels() {
  return {{&kCausalConvOp, emit_causal_conv, causal_conv_obstacle},
          {&kDeltaRuleOp, emit_recurrence, recurrence_obstacle},
          {&kSelectiveScanOp, emit_recurrence, recurrence_obstacle}};
}

}  // namespace packlane::cpu
