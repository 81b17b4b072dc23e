#include "ops/nn/dense_attention.h"

#include "base/text.h"
#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"

namespace packlane {
namespace {

Tensor with_heads_and_rows_swapped(const Tensor& x) {
  return transpose(x, {0, 2, 1, 3});
}

Shape shape_of_scores(const TensorSpecs& operands) {
  const Shape& queries = operands[0].shape;
  return {queries[0], queries[2], queries[1], operands[1].shape[1]};
}

TensorSpecs infer_dense_attention(const TensorSpecs& operands, const Attributes& /*attributes*/) {
  for (const TensorSpec& operand : operands) {
    require_dtype(operand, {DType::kF32});
  }
  const Shape& queries = operands[0].shape;
  const Shape& values = operands[2].shape;
  if (operands[1].shape != Shape{queries[0], values[1], queries[2], queries[3]} ||
      values[0] != queries[0] || values[2] != queries[2]) {
    fail("the batches, heads and sizes of its queries, keys and values do not fit each other");
  }
  if (const Shape scores = shape_of_scores(operands);
      operands.size() > 3 && broadcast_shapes(operands[3].shape, scores) != scores) {
    fail("a bias ", operands[3].shape, " does not fit scores ", scores);
  }
  return {{{queries[0], queries[1], queries[2], values[3]}}};
}

Tensors decompose_dense_attention(const Tensors& operands, const Attributes& attributes) {
  Tensors heads;
  for (size_t i = 0; i < 3; ++i) {
    heads.push_back(with_heads_and_rows_swapped(operands[i]));
  }
  const Tensor products = apply_single(kDotOp, {heads[0], heads[1]}, {{"transposed", 1}});
  const Tensor scores = products * attributes.number("scale");
  const Tensor weights = softmax(operands.size() > 3 ? scores + operands[3] : scores);
  return {with_heads_and_rows_swapped(apply_single(kDotOp, {weights, heads[2]}))};
}

}  // namespace

const Op kDenseAttentionOp = {
    .name = "dense_attention",
    .infer = infer_dense_attention,
    .decompose = decompose_dense_attention,
    .scratch_bytes =
        [](const TensorSpecs& operands, const Attributes&) {
          return 2 * TensorSpec{shape_of_scores(operands)}.stored_bytes();
        },
};

Tensor dot_product_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                             double scale, const std::optional<Tensor>& bias) {
  Tensors operands;
  for (const Tensor& x : {queries, keys, values}) {
    if (x.rank() != 4) {
      fail("dense_attention: expected [batch, heads, rows, size], got ", x.shape());
    }
    operands.push_back(with_heads_and_rows_swapped(x));
  }
  if (bias) {
    operands.push_back(reshape(*bias, broadcast_shapes(bias->shape(), {1, 1, 1, 1})));
  }
  return with_heads_and_rows_swapped(apply_single(kDenseAttentionOp, operands, {{"scale", scale}}));
}

}  // namespace packlane
