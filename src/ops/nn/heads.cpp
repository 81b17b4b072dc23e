#include "ops/nn/heads.h"

#include <numeric>

#include "base/text.h"
#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

TensorSpecs infer_split(const TensorSpecs& operands, const Attributes& attributes) {
  const std::vector<int64_t>& widths = attributes.list("widths");
  const int64_t heads = attributes.integer("heads", 1);
  Shape shape = operands[0].shape;
  if (shape.empty() || heads * std::reduce(widths.begin(), widths.end()) != shape.back()) {
    fail("parts of ", widths, " do not fill the last axis of ", shape);
  }
  TensorSpecs parts;
  for (const int64_t width : widths) {
    shape.back() = heads * width;
    parts.push_back({shape, operands[0].dtype});
  }
  return parts;
}

Tensors decompose_split(const Tensors& operands, const Attributes& attributes) {
  const int64_t heads = attributes.integer("heads", 1);
  Shape shape = operands[0].shape();
  const Tensor x = heads == 1 ? operands[0] : reshape(operands[0], {-1, shape.back() / heads});
  Tensors parts;
  int64_t start = 0;
  for (const int64_t width : attributes.list("widths")) {
    const Tensor part = slice(x, -1, start, start + width);
    shape.back() = heads * width;
    parts.push_back(heads == 1 ? part : reshape(part, shape));
    start += width;
  }
  return parts;
}

TensorSpecs infer_head_norm(const TensorSpecs& operands, const Attributes& /*attributes*/) {
  const Shape& x = operands[0].shape;
  const Shape& weight = operands[1].shape;
  if (x.size() != 2 || weight.empty() || weight.size() > 2 || x[1] % element_count(weight) != 0) {
    fail("a weight of shape ", weight, " does not fit the heads of ", x);
  }
  return {{x, DType::kF32}};
}

Tensors decompose_head_norm(const Tensors& operands, const Attributes& attributes) {
  const Tensor& weight = operands[1];
  const double epsilon = attributes.number("epsilon");
  const Tensor heads = reshape(operands[0], {-1, weight.size(-1)});
  if (weight.rank() == 1) {
    return {reshape(rms_norm(heads, weight, epsilon), operands[0].shape())};
  }
  const Tensor normed = reshape(rms_norm(heads, full({weight.size(1)}, 1), epsilon),
                                {-1, weight.size(0), weight.size(1)});
  return {reshape(normed * weight, operands[0].shape())};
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

Tensors split(const Tensor& x, const std::vector<int64_t>& widths, int64_t heads) {
  Attributes attributes = {{"widths", widths}};
  if (heads != 1) {
    attributes["heads"] = heads;
  }
  return apply_op(kSplitOp, {x}, attributes);
}

Tensor join_heads(const Tensors& parts, int64_t heads) {
  Tensors pieces;
  for (const Tensor& part : parts) {
    pieces.push_back(reshape(part, {part.size(0), heads, -1}));
  }
  return reshape(concat(pieces, 2), {parts[0].size(0), -1});
}

Tensor head_norm(const Tensor& x, const Tensor& weight, double epsilon) {
  return apply_single(kHeadNormOp, {x, cast(weight, DType::kF32)}, {{"epsilon", epsilon}});
}

Tensor rotary(const Tensor& x, const RotaryAngles& angles, int64_t head_size) {
  return apply_single(kRotaryOp, {x, angles.cosines, angles.sines},
                      {{"head_size", head_size}, {"pairs_halves", int64_t{angles.pairs_halves}}});
}

}  // namespace packlane
