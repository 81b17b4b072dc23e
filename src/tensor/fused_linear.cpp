#include "tensor/fused_linear.h"

#include <algorithm>
#include <numeric>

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
  return results;
}

Tensors decompose_linear(const Tensors& operands, const Attributes& attributes) {
  const auto parsed = LinearOperands<Tensor>::parse(operands, attributes);
  const Tensor x = parsed.norm ? rms_norm(parsed.x, *parsed.norm, parsed.epsilon) : parsed.x;
  Tensors results;
  for (size_t i = 0; i < parsed.weights.size(); ++i) {
    Tensor y = apply_single(kMatmulOp, {x, parsed.weights[i]}, {{"transposed", 1}});
    for (const std::optional<Tensor>& term : {parsed.biases[i], parsed.residual}) {
      if (term) {
        y = y + *term;
      }
    }
    results.push_back(y);
  }
  return results;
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
    .decompose =
        [](const Tensors& operands, const Attributes& attributes) {
          const Tensors products = decompose_linear(operands, attributes);
          return Tensors{silu(products[0]) * products[1]};
        },
    .reads_packed = is_linear_weight,
};

}  // namespace packlane
