// The ops that multiply rows by whole matrices.
#include "backends/gpu/kernels/matrix.h"
#include "backends/gpu/kernels/products.h"
#include "ops/nn/fused_linear.h"
#include "ops/nn/head_linear.h"
#include "packlane/graph/graph.h"
#include "packlane/tensor/layers.h"
#include "tensor/builtin_ops.h"

namespace packlane::gpu {
namespace {

/// Each row has `heads` parts, each of which meets the matrix of its own number.
Batching in_order(const SsaValue& x, std::optional<SsaValue> span, int64_t heads = 1) {
  const int64_t rows = element_count(x.spec.shape) / x.spec.shape.back();
  // A span counts along the first axis.
  span = x.spec.rank() == 2 ? span : std::nullopt;
  return {heads, rows, is_prompt(rows, span), [=](Launch& launch, Scalar head) {
            return Assignment{head, valid_count(launch, rows, span), [=](Scalar token) {
                                const Scalar row = token * heads + head;
                                return std::pair(row, row);
                              }};
          }};
}

std::optional<RowNorm> norm_of(const LinearOperands<SsaValue>& linear) {
  if (!linear.norm) {
    return std::nullopt;
  }
  const auto function = [epsilon = linear.epsilon](const Tensors& x) {
    return Tensors{x.size() == 3 ? layer_norm(x[0], x[1], x[2], epsilon)
                                 : rms_norm(x[0], x[1], epsilon)};
  };
  return RowNorm{function, linear.norm_bias ? SsaValues{*linear.norm, *linear.norm_bias}
                                            : SsaValues{*linear.norm}};
}

SsaValues emit_post_norm(ConversionContext& context, const LinearOperands<SsaValue>& linear,
                         const SsaValue& product, const SsaValue& weight) {
  const int64_t width = weight.spec.shape[0];
  const TensorSpec rows = {{element_count(product.spec.shape) / width, width}};
  std::vector<RowOperand> operands = {
      {context.emit("stablehlo.reshape", {product}, "", rows), true}, {weight, false}};
  if (linear.residual) {
    operands.push_back({context.emit("stablehlo.reshape", {*linear.residual}, "", rows), true});
  }
  const auto function = [&linear](const Tensors& x) {
    const Tensor normed = rms_norm(x[0], x[1], linear.post_epsilon);
    return Tensors{linear.residual ? normed + x[2] : normed};
  };
  const SsaValues normed = emit_by_rows(context, "post_norm", rows.shape[0], function, operands);
  return {context.emit("stablehlo.reshape", normed, "", product.spec)};
}

SsaValues emit_linear(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const auto linear = LinearOperands<SsaValue>::parse(operands, node.attributes);
  Products call = {.x = linear.x,
                   .norm = norm_of(linear),
                   .products = {},
                   .batching = in_order(linear.x, linear.span),
                   .activation = linear.activation,
                   .residual = linear.post_norm ? std::nullopt : linear.residual};
  for (size_t i = 0; i < linear.weights.size(); ++i) {
    Factor factor = {linear.weights[i], 0, linear.scales[i], linear.biases[i]};
    for (const int64_t rows :
         linear.parts.empty() ? Shape{factor.weight.spec.shape[0]} : linear.parts) {
      if (node.op == &kGatedLinearOp && !call.products.empty()) {
        call.products[0].factors.push_back(factor);
      } else {
        call.products.push_back({{factor}, rows, node.outputs[call.products.size()]});
      }
      factor.first_row += rows;
    }
  }
  const SsaValues results = emit_products(context, call);
  return linear.post_norm ? emit_post_norm(context, linear, results[0], *linear.post_norm)
                          : results;
}

/// For `matmul` and `head_linear`, whose second operand is a matrix or a stack.
SsaValues emit_plain_product(ConversionContext& context, const Node& node,
                             const SsaValues& operands) {
  const Shape& weight = operands[1].spec.shape;
  const std::optional<SsaValue> span = NamedOperands(operands, node.attributes).find("span");
  const Product product = {{{operands[1]}}, weight.end()[-2], node.outputs[0]};
  return emit_products(context, {operands[0],
                                 std::nullopt,
                                 {product},
                                 in_order(operands[0], span, weight.size() == 3 ? weight[0] : 1)});
}

std::optional<Obstacle> weight_obstacle(const TensorSpecs& operands, const Attributes& attributes) {
  return formula_obstacle(operands, attributes, {"weight"});
}

std::optional<Obstacle> matmul_obstacle(const TensorSpecs& operands, const Attributes& attributes) {
  if (!attributes.flag("transposed") || operands[1].rank() != 2) {
    return Obstacle{};
  }
  return weight_obstacle(operands, {{"operands", "x,weight"}});
}

int64_t prepared_bytes(const TensorSpecs& operands, const Attributes& /*attributes*/) {
  return operands[0].stored_bytes();
}

}  // namespace

std::vector<Kernel> linear_kernels() {
  return {{&kLinearOp, emit_linear, weight_obstacle, nullptr, prepared_bytes},
          {&kGatedLinearOp, emit_linear, weight_obstacle, nullptr, prepared_bytes},
          {&kHeadLinearOp, emit_plain_product, weight_obstacle, nullptr, prepared_bytes},
          {&kMatmulOp, emit_plain_product, matmul_obstacle, nullptr, prepared_bytes}};
}

}  // namespace packlane::gpu
