#include "ops/nn/heads.h"

#include <numeric>

#include "base/text.h"
#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

TensorSpecs infer_split(const TensorSpecs& operands, const Attributes& attributes) {
  const std::vector<int64_t>& widths = attributes.list("widths");
  Shape shape = operands[0].shape;
  if (shape.empty() || std::reduce(widths.begin(), widths.end()) != shape.back()) {
    fail("parts of ", widths, " do not fill the last axis of ", shape);
  }
  TensorSpecs parts;
  for (const int64_t width : widths) {
    shape.back() = width;
    parts.push_back({shape, operands[0].dtype});
  }
  return parts;
}

Tensors decompose_split(const Tensors& operands, const Attributes& attributes) {
  Tensors parts;
  int64_t start = 0;
  for (const int64_t width : attributes.list("widths")) {
    parts.push_back(slice(operands[0], -1, start, start + width));
    start += width;
  }
  return parts;
}

TensorSpecs infer_head_norm(const TensorSpecs& operands, const Attributes& /*attributes*/) {
  const Shape& x = operands[0].shape;
  const Shape& weight = operands[1].shape;
  if (x.size() != 2 || weight.size() != 1 || x[1] % weight[0] != 0) {
    fail("a weight of shape ", weight, " does not fit the heads of ", x);
  }
  return {{x, DType::kF32}};
}

Tensors decompose_head_norm(const Tensors& operands, const Attributes& attributes) {
  const Tensor heads = reshape(operands[0], {-1, operands[1].size(0)});
  return {reshape(rms_norm(heads, operands[1], attributes.number("epsilon")), operands[0].shape())};
}

TensorSpecs infer_rotary(const TensorSpecs& operands, const Attributes& attributes) {
  const Shape& x = operands[0].shape;
  const Shape& angles = operands[1].shape;
  const int64_t head_size = attributes.integer("head_size");
  if (x.size() != 2 || angles.size() != 2 || operands[2].shape != angles || x[0] != angles[0] ||
      2 * angles[1] > head_size || x[1] % head_size != 0) {
    fail("angles ", angles, " do not fit ", x, " with heads of ", head_size);
  }
  return {{x, DType::kF32}};
}

Tensors decompose_rotary(const Tensors& operands, const Attributes& attributes) {
  const int64_t rows = operands[0].size(0);
  const int64_t pairs = operands[1].size(1);
  const int64_t head_size = attributes.integer("head_size");
  const Tensor heads = reshape(operands[0], {rows, -1, head_size});
  // The two elements of a pair lie along `axis`.
  const bool halves = attributes.flag("pairs_halves");
  const int64_t axis = halves ? 2 : 3;
  const Tensor turned = reshape(slice(heads, 2, 0, 2 * pairs),
                                halves ? Shape{rows, -1, 2, pairs} : Shape{rows, -1, pairs, 2});
  const Shape angle_shape = halves ? Shape{rows, 1, 1, pairs} : Shape{rows, 1, pairs, 1};
  const Tensor cosines = reshape(operands[1], angle_shape);
  const Tensor sines = reshape(operands[2], angle_shape);
  const Tensor first = slice(turned, axis, 0, 1);
  const Tensor second = slice(turned, axis, 1, 2);
  Tensor result =
      concat({first * cosines - second * sines, first * sines + second * cosines}, axis);
  result = reshape(result, {rows, -1, 2 * pairs});
  if (2 * pairs < head_size) {
    result = concat({result, slice(heads, 2, 2 * pairs, head_size)}, 2);
  }
  return {reshape(result, operands[0].shape())};
}

}  // namespace

const Op kSplitOp = {.name = "split",
                     .infer = infer_split,
                     .decompose = decompose_split,
                     .is_row_wise = rows_of_first};

const Op kHeadNormOp = {.name = "head_norm",
                        .infer = infer_head_norm,
                        .decompose = decompose_head_norm,
                        .is_row_wise = rows_of_first};

const Op kRotaryOp = {.name = "rotary",
                      .infer = infer_rotary,
                      .decompose = decompose_rotary,
                      .is_row_wise = any_operand};

Tensors split(const Tensor& x, const std::vector<int64_t>& widths) {
  return apply_op(kSplitOp, {x}, {{"widths", widths}});
}

Tensor head_norm(const Tensor& x, const Tensor& weight, double epsilon) {
  return apply_single(kHeadNormOp, {x, cast(weight, DType::kF32)}, {{"epsilon", epsilon}});
}

Tensor rotary(const Tensor& x, const RotaryAngles& angles, int64_t head_size) {
  return apply_single(kRotaryOp, {x, angles.cosines, angles.sines},
                      {{"head_size", head_size}, {"pairs_halves", int64_t{angles.pairs_halves}}});
}

}  // namespace packlane
