#include "ops/nn/scale_rows.h"

#include "ops/nn/activation.h"
#include "packlane/tensor/ops.h"

namespace packlane {
namespace {

TensorSpecs infer_scale_rows(const TensorSpecs& operands, const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const Shape& x = call["x"].shape;
  const Shape& factors = call["factors"].shape;
  const int64_t first = attributes.integer("first");
  const int64_t count = attributes.integer("count");
  if (x.size() != 2 || factors.size() != 2 || first < 0 || count < 1 ||
      first + count > factors[1] || x[1] % count != 0) {
    fail(count, " columns of the factors ", factors, " do not fit ", x);
  }
  require_floats(call, "x", x);
  require_floats(call, "factors", {factors[0] == 1 ? 1 : x[0], factors[1]});
  return {{x, DType::kF32}};
}

Tensors decompose_scale_rows(const Tensors& operands, const Attributes& attributes) {
  const int64_t first = attributes.integer("first");
  const int64_t count = attributes.integer("count");
  Tensor factors = slice(operands[1], 1, first, first + count);
  if (const std::optional<Activation> activation = stated_activation(attributes)) {
    factors = activate(*activation, factors);
  }
  const Tensor parts = reshape(operands[0], {operands[0].size(0), count, -1});
  return {reshape(parts * unsqueeze(factors, 2), operands[0].shape())};
}

}  // namespace

const Op kScaleRowsOp = {
    .name = "scale_rows",
    .infer = infer_scale_rows,
    .decompose = decompose_scale_rows,
    .is_row_wise = [](const TensorSpecs&, const Attributes& attributes,
                      size_t operand) { return has_role(attributes, operand, {"x", "factors"}); },
    .skips_padding = true,
};

Tensor scale_rows(const Tensor& x, const RowFactors& factors) {
  NamedOperands<Tensor> call(
      {{"first", factors.first},
       {"count", factors.count > 0 ? factors.count : factors.values.size(-1)}});
  if (factors.activation) {
    state_activation(call.attributes, *factors.activation);
  }
  return apply_op(kScaleRowsOp, call.add("x", x).add("factors", factors.values))[0];
}

}  // namespace packlane
