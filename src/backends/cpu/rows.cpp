// Small ops that fusion has left by themselves.
#include "kernels/abi/rows.h"

#include "backends/cpu/dispatch.h"
#include "kernels/abi/experts.h"
#include "ops/nn/activation.h"
#include "ops/nn/head_linear.h"
#include "ops/nn/heads.h"
#include "ops/nn/scale_rows.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane::cpu {
namespace {

/// Less than this is not worth waking another worker for.
int64_t groups_for(const TensorSpec& rows) {
  return element_count(rows.shape) < 32'768 ? 0 : 1;
}

SsaValues emit_split(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const TensorSpec& x = operands[0].spec;
  const int64_t stride = x.shape.back() / node.attributes.integer("heads", 1);
  Dispatch dispatch(context);
  Address part = dispatch.read(operands[0]);
  auto result = node.outputs.begin();
  for (const int64_t width : node.attributes.list("widths")) {
    dispatch.call("rows", kernels::CopyColumns{part, as_size(stride), as_size(width),
                                               as_size(element_count(x.shape) / stride),
                                               dispatch.write(*result++)});
    part = part + width * size_of(DType::kF32);
  }
  return dispatch.emit("split", groups_for(x));
}

/// The kernels here take only plain f32.
std::optional<Obstacle> unless_floats(const TensorSpecs& operands,
                                      const Attributes& /*attributes*/) {
  return operands[0].dtype == DType::kF32 && !operands[0].is_packed() ? std::nullopt
                                                                      : std::optional(Obstacle{});
}

SsaValues emit_head_norm(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const Shape& weight = operands[1].spec.shape;
  Dispatch dispatch(context);
  dispatch.call("rows", kernels::HeadNorm{
                            .input = {.x = dispatch.read(operands[0]),
                                      .norm = dispatch.read(operands[1]),
                                      .epsilon = node.attributes.number("epsilon"),
                                      .columns = as_size(weight.back())},
                            .rows = as_size(element_count(node.outputs[0].shape) / weight.back()),
                            .norms = as_size(element_count(weight) / weight.back()),
                            .y = dispatch.write(node.outputs[0])});
  return dispatch.emit("norm", groups_for(node.outputs[0]));
}

SsaValues emit_norm(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const NamedOperands<SsaValue> call(operands, node.attributes);
  const Shape& x = call["x"].spec.shape;
  Dispatch dispatch(context);
  dispatch.call("post_norm",
                kernels::PostNorm{
                    .input = {dispatch.read(call["x"]), dispatch.read(call["weight"]),
                              dispatch.read(call.find("bias")), node.attributes.number("epsilon"),
                              as_size(x.back())},
                    .y = dispatch.write(node.outputs[0]),
                    .tokens = dispatch.tokens(element_count(x) / x.back(),
                                              x.size() == 2 ? call.find("span") : std::nullopt)});
  return dispatch.emit("norm", groups_for(node.outputs[0]));
}

SsaValues emit_scale_rows(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const NamedOperands<SsaValue> call(operands, node.attributes);
  const Shape& x = call["x"].spec.shape;
  const Shape& factors = call["factors"].spec.shape;
  const std::optional<Activation> activation = stated_activation(node.attributes);
  Dispatch dispatch(context);
  dispatch.call(
      "rows", kernels::ScaleRows{.x = dispatch.read(call["x"]),
                                 .width = as_size(x[1]),
                                 .factors = dispatch.read(call["factors"]) +
                                            node.attributes.integer("first") * size_of(DType::kF32),
                                 .factor_count = as_size(node.attributes.integer("count")),
                                 .factor_stride = as_size(factors[0] == 1 ? 0 : factors[1]),
                                 .activates = activation.has_value(),
                                 .activation = activation.value_or(Activation::kSilu),
                                 .y = dispatch.write(node.outputs[0]),
                                 .tokens = dispatch.tokens(x[0], call.find("span"))});
  return dispatch.emit("scale", groups_for(node.outputs[0]));
}

int64_t prepared_head_bytes(const TensorSpec& weight) {
  return static_cast<int64_t>(kernels::prepared_rows_bytes(
      FormatKernels(weight).is_dense, kernels::kHeadLinearTokens, weight.shape[2]));
}

SsaValues emit_head_linear(ConversionContext& context, const Node& node,
                           const SsaValues& operands) {
  const NamedOperands<SsaValue> call(operands, node.attributes);
  const TensorSpec& weight = call["weight"].spec;
  Dispatch dispatch(context);
  const Address format = dispatch.scratch(kernels::kFormatTableBytes);
  dispatch.call(FormatKernels(weight), kernels::DescribeFormat{format});
  dispatch.call("rows", kernels::HeadLinear{
                            .x = dispatch.read(call["x"]),
                            .format = format,
                            .weight = dispatch.read(call["weight"]),
                            .matrix_bytes = as_size(stored_byte_count(
                                {weight.shape[1], weight.shape[2]}, weight.stored_encoding())),
                            .heads = as_size(weight.shape[0]),
                            .rows = as_size(weight.shape[1]),
                            .columns = as_size(weight.shape[2]),
                            .activations = dispatch.scratch(prepared_head_bytes(weight)),
                            .y = dispatch.write(node.outputs[0]),
                            .tokens = dispatch.tokens(call["x"].spec.shape[0], call.find("span"))});
  const KernelWork work = {text("head_linear ", storage_name(weight), " ", weight.shape),
                           weight.stored_bytes(), element_count(weight.shape)};
  return dispatch.emit("head_matmul", 2, work);
}

std::optional<Obstacle> head_linear_obstacle(const TensorSpecs& operands,
                                             const Attributes& attributes) {
  if (const std::optional<Obstacle> obstacle = matrix_obstacle(operands, attributes, {"weight"})) {
    return obstacle;
  }
  const TensorSpec& weight = operands[1];
  if (weight.shape[1] % kernels::kTileRows != 0 || prepared_head_bytes(weight) > kMaxScratchBytes) {
    return Obstacle{1, "the tuned kernels do not take heads of this size"};
  }
  return std::nullopt;
}

}  // namespace

std::vector<Kernel> rows_kernels() {
  return {{&kSplitOp, emit_split, unless_floats},
          {&kHeadNormOp, emit_head_norm, unless_floats},
          {&kRmsNormOp, emit_norm, unless_floats},
          {&kLayerNormOp, emit_norm, unless_floats},
          {&kScaleRowsOp, emit_scale_rows},
          {.op = &kHeadLinearOp,
           .emit = emit_head_linear,
           .obstacle = head_linear_obstacle,
           .tolerance = kRoundedActivationsTolerance}};
}

}  // namespace packlane::cpu
