#include "ops/nn/fused_linear.h"

#include "ops/nn/heads.h"
#include "ops/packed/packed_product.h"
#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"

namespace packlane {
namespace {

TensorSpecs infer_linear(const TensorSpecs& operands, const Attributes& attributes) {
  const auto parsed = LinearOperands<TensorSpec>::parse(operands, attributes);
  TensorSpecs results;
  for (const TensorSpec& weight : parsed.weights) {
    results.push_back(kMatmulOp.infer({parsed.x, weight}, {{"transposed", 1}})[0]);
  }
  return parsed.parts.empty() ? results : kSplitOp.infer(results, {{"widths", parsed.parts}});
}

Tensors products_of(const LinearOperands<Tensor>& linear) {
  Tensor x = linear.x;
  if (linear.norm) {
    x = linear.norm_bias ? layer_norm(x, *linear.norm, *linear.norm_bias, linear.epsilon)
                         : rms_norm(x, *linear.norm, linear.epsilon);
  }
  Tensors products;
  for (size_t i = 0; i < linear.weights.size(); ++i) {
    Tensor y = apply_single(kMatmulOp, {x, linear.weights[i]}, {{"transposed", 1}});
    if (const std::optional<Tensor>& scale = linear.scales[i]) {
      y = y * *scale;
    }
    if (const std::optional<Tensor>& bias = linear.biases[i]) {
      y = y + *bias;
    }
    products.push_back(y);
  }
  return linear.parts.empty() ? products : split(products[0], linear.parts);
}

Tensors decompose_linear(const Tensors& operands, const Attributes& attributes) {
  const auto linear = LinearOperands<Tensor>::parse(operands, attributes);
  Tensors results = products_of(linear);
  Tensor& y = results[0];
  if (linear.activation) {
    y = activate(*linear.activation, y);
  }
  if (linear.post_norm) {
    y = rms_norm(y, *linear.post_norm, linear.post_epsilon);
  }
  if (linear.residual) {
    y = y + *linear.residual;
  }
  return results;
}

Tensors decompose_gated_linear(const Tensors& operands, const Attributes& attributes) {
  const auto linear = LinearOperands<Tensor>::parse(operands, attributes);
  const Tensors products = products_of(linear);
  return {gated(linear.activation.value_or(Activation::kSilu), products[0], products[1])};
}

constexpr Op linear_op(Op op) {
  op.reads_packed = [](const TensorSpecs&, const Attributes& attributes, size_t operand) {
    return has_role(attributes, operand, {"weight"});
  };
  op.is_row_wise = rows_of_first;
  op.skips_padding = true;
  op.is_product = true;
  op.scratch_bytes = portable_product_bytes;
  return op;
}

}  // namespace

const Op kLinearOp =
    linear_op({.name = "linear", .infer = infer_linear, .decompose = decompose_linear});

const Op kGatedLinearOp = linear_op({
    .name = "gated_linear",
    .infer =
        [](const TensorSpecs& operands, const Attributes& attributes) {
          return TensorSpecs{infer_linear(operands, attributes)[0]};
        },
    .decompose = decompose_gated_linear,
});

}  // namespace packlane
