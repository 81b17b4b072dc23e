#include "packlane/tensor/layers.h"

#include "base/text.h"
#include "ops/nn/activation.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "tensor/named_operands.h"

namespace packlane {
namespace {

/// The first operand is f32, and any others but a span are f32 vectors as long as its last axis.
TensorSpecs infer_along_rows(const TensorSpecs& operands, const Attributes& attributes) {
  const Shape& shape = operands[0].shape;
  const bool has_span = has_role(attributes, operands.size() - 1, {"span"});
  for (const TensorSpec& operand :
       std::span(operands).first(operands.size() - (has_span ? 1 : 0))) {
    require_dtype(operand, {DType::kF32});
    if (&operand != operands.data() && (shape.empty() || operand.shape != Shape{shape.back()})) {
      fail("a weight of shape ", operand.shape, " does not match the last axis of ", shape);
    }
  }
  return {{shape, DType::kF32}};
}

Tensor normalised(const Tensor& x, const Attributes& attributes) {
  return x * rsqrt(reduce_mean(x * x, {-1}, true) + attributes.number("epsilon"));
}

Tensor below_peak(const Tensor& x, int64_t axis) {
  return x - reduce_max(x, {axis}, true);
}

}  // namespace

const Op kRmsNormOp = {
    .name = "rms_norm",
    .infer = infer_along_rows,
    .decompose =
        [](const Tensors& operands, const Attributes& attributes) {
          return Tensors{normalised(operands[0], attributes) * operands[1]};
        },
    .is_row_wise = rows_of_first,
    .skips_padding = true,
};

const Op kLayerNormOp = {
    .name = "layer_norm",
    .infer = infer_along_rows,
    .decompose =
        [](const Tensors& operands, const Attributes& attributes) {
          const Tensor centred = operands[0] - reduce_mean(operands[0], {-1}, true);
          return Tensors{normalised(centred, attributes) * operands[1] + operands[2]};
        },
    .is_row_wise = rows_of_first,
    .skips_padding = true,
};

Tensor relu(const Tensor& x) {
  return maximum(x, 0);
}

Tensor leaky_relu(const Tensor& x, double slope) {
  return select(less(x, 0), x * slope, x);
}

Tensor silu(const Tensor& x) {
  return activate(Activation::kSilu, x);
}

Tensor gelu(const Tensor& x) {
  return activate(Activation::kGeluErf, x);
}

Tensor gelu_tanh(const Tensor& x) {
  return activate(Activation::kGeluTanh, x);
}

Tensor softmax(const Tensor& x, int64_t axis) {
  const Tensor powers = exp(below_peak(x, axis));
  return powers / reduce_sum(powers, {axis}, true);
}

Tensor log_softmax(const Tensor& x, int64_t axis) {
  const Tensor shifted = below_peak(x, axis);
  return shifted - log(reduce_sum(exp(shifted), {axis}, true));
}

Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon) {
  return apply_single(kRmsNormOp, {x, cast(weight, DType::kF32)},
                      {{"epsilon", epsilon}, {"operands", "x,weight"}});
}

Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon) {
  return apply_single(kLayerNormOp, {x, cast(weight, DType::kF32), cast(bias, DType::kF32)},
                      {{"epsilon", epsilon}, {"operands", "x,weight,bias"}});
}

Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias) {
  const Tensor product = matmul(x, transpose(weight));
  return bias ? product + cast(*bias, DType::kF32) : product;
}

}  // namespace packlane
