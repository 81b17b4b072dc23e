#include "ops/nn/fused_linear.h"

#include <algorithm>
#include <numeric>

#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "ops/nn/decoder_ops.h"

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
  if (linear.gelu) {
    y = gelu_tanh(y);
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
  return {(linear.gelu ? gelu_tanh(products[0]) : silu(products[0])) * products[1]};
}

bool is_linear_weight(const TensorSpecs& operands, const Attributes& attributes, size_t operand) {
  std::vector<size_t> places(operands.size());
  std::iota(places.begin(), places.end(), 0);
  return std::ranges::count(LinearOperands<size_t>::parse(places, attributes).weights, operand) > 0;
}

}  // namespace

const Op kLinearOp = {
    .name = "linear",
    .infer = infer_linear,
    .decompose = decompose_linear,
    .reads_packed = is_linear_weight,
};

const Op kGatedLinearOp = {
    .name = "gated_linear",
    .infer =
        [](const TensorSpecs& operands, const Attributes& attributes) {
          return TensorSpecs{infer_linear(operands, attributes)[0]};
        },
    .decompose = decompose_gated_linear,
    .reads_packed = is_linear_weight,
};

bool is_fused_linear(const Op* op) {
  return op == &kLinearOp || op == &kGatedLinearOp;
}

}  // namespace packlane
