// All is computed in a box [tiles, blocks, the formula's axes..., rows of x, rows of a tile]. So a
// vector lane is one row of the weight, and what a block's values share is computed once.
#include "ops/packed/packed_product.h"

#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "ops/packed/block_formula.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

constexpr int64_t kFirstFormulaAxis = 2;

const Op kBarrierOp = {
    .name = "barrier",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      return {{operands[0].shape, operands[0].dtype}};
    },
    .evaluate = [](const Tensors& operands, const Attributes&,
                   const TensorSpecs&) { return operands; },
};

/// The bytes that a ramp reads, as a box within a stretch of one field.
struct FieldView {
  int64_t field_start = 0;
  int64_t field_bytes = 0;
  /// The stretch is the whole field if possible, since IREE copies what is reshaped after a slice.
  int64_t stretch_start = 0;
  /// The stretch's size along each of the formula's axes, and last the bytes between two reads.
  Shape sizes;
  /// Where the box starts along each of those.
  Shape corner;
};

std::optional<FieldView> view_in_stretch(const Ramp& ramp, const Shape& axes, FieldView view,
                                         int64_t size) {
  int64_t offset = ramp.start - view.field_start - view.stretch_start;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const bool moves = ramp.steps[axis] != 0;
    const int64_t step = moves ? ramp.steps[axis] : size;
    if (step < 0 || size % step != 0 || (moves && offset / step + axes[axis] > size / step)) {
      return std::nullopt;
    }
    view.sizes.push_back(size / step);
    view.corner.push_back(offset / step);
    offset %= step;
    size = step;
  }
  view.sizes.push_back(size);
  view.corner.push_back(offset);
  return view;
}

std::optional<FieldView> view_of_read(const Ramp& ramp, const Shape& axes,
                                      const TensorEncoding& encoding) {
  FieldView view;
  for (const BlockField& field : encoding.fields()) {
    view.field_start += view.field_bytes;
    view.field_bytes = field.bytes;
    if (ramp.start < view.field_start + field.bytes) {
      break;
    }
  }
  if (auto whole = view_in_stretch(ramp, axes, view, view.field_bytes)) {
    return whole;
  }
  int64_t size = 1;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    size = std::max(size, ramp.steps[axis] * axes[axis]);
  }
  view.stretch_start = std::min(ramp.start - view.field_start, view.field_bytes - size);
  return view.stretch_start < 0 ? std::nullopt : view_in_stretch(ramp, axes, view, size);
}

bool is_readable(const Ramp& ramp, const Shape& axes, const TensorEncoding& encoding) {
  if (ramp.start < encoding.block_bytes()) {
    return view_of_read(ramp, axes, encoding).has_value();
  }
  return std::ranges::count(ramp.steps, 0) == std::ssize(axes);
}

/// i8 of the rank of the product's box, with one element along the axes where nothing changes.
Tensor read_field(const Tensor& weight, const Ramp& ramp, const Shape& axes) {
  const TensorEncoding encoding = weight.spec().stored_encoding();
  const FieldView view = view_of_read(ramp, axes, encoding).value();
  Tensor bytes = field_plane(weight, view.field_start, view.field_bytes);
  const int64_t lanes = bytes.size(-1);
  bytes = slice(bytes, 2, view.stretch_start, view.stretch_start + element_count(view.sizes));
  Shape shape = {bytes.size(0), bytes.size(1)};
  shape.insert(shape.end(), view.sizes.begin(), view.sizes.end());
  shape.push_back(lanes);
  bytes = reshape(bytes, shape);
  for (size_t axis = 0; axis < view.sizes.size(); ++axis) {
    const int64_t count = axis < axes.size() && ramp.steps[axis] != 0 ? axes[axis] : 1;
    bytes = slice(bytes, kFirstFormulaAxis + static_cast<int64_t>(axis), view.corner[axis],
                  view.corner[axis] + count);
  }
  return bytes;
}

/// The same terms. IREE turns a plain sum of products into a contraction, and then either stores
/// the decoded weight or multiplies one lane at a time.
Tensor hidden_from_contraction(const Tensor& terms) {
  return terms + 0;
}

/// [tiles, rows of x, rows of a tile]
Tensor sum_over_blocks(const Tensor& terms) {
  std::vector<int64_t> axes(terms.rank() - 3);
  std::iota(axes.begin(), axes.end(), 1);
  if (terms.size(-2) > 1) {
    // Fused with a transpose, the rows of x would be split among threads, which each decode anew.
    return materialized(reduce_sum(terms, axes));
  }
  // IREE vectorizes the innermost axis of every operand. That of x must not be summed at once, or
  // it takes the place of the tile's rows.
  axes.pop_back();
  return reduce_sum(reduce_sum(terms, axes), {1});
}

}  // namespace

bool has_packed_product(const TensorSpec& weight) {
  const BlockOrder order = weight.stored_order();
  const Format* format = format_of(weight);
  if (!order.has_field_planes() || format == nullptr ||
      (weight.rank() == 3 && weight.shape[1] % order.tile_rows() != 0)) {
    return false;
  }
  const std::optional<BlockFormula> formula = BlockFormula::of(*format);
  return formula && std::ranges::all_of(formula->reads(), [&](const Ramp& ramp) {
           return is_readable(ramp, formula->axes(), format->encoding);
         });
}

Tensor packed_product(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& matrix) {
  const TensorEncoding encoding = weight.spec().stored_encoding();
  const BlockFormula formula = BlockFormula::of(*format_of(weight.spec())).value();
  const int64_t lanes = weight.spec().stored_order().tile_rows();
  const int64_t tiles = divide_up(weight.size(-2), lanes);
  const Tensor columns = materialized(transpose(reshape(x, {-1, x.size(-1)})));

  Shape box = {tiles, x.size(-1) / encoding.block_elements()};
  box.insert(box.end(), formula.axes().begin(), formula.axes().end());
  box.insert(box.end(), {columns.size(1), lanes});
  const Tensor values = formula.values(box, kFirstFormulaAxis, [&](const Ramp& ramp) {
    if (const int64_t offset = ramp.start - encoding.block_bytes(); offset >= 0) {
      return slice(trailer_of(weight), 1, offset, offset + 1);
    }
    const Tensor bytes = read_field(weight, ramp, formula.axes());
    return matrix ? dynamic_slice(bytes, 0, *matrix * static_cast<int>(tiles), tiles) : bytes;
  });

  Shape spread_x = box;
  spread_x.front() = 1;
  spread_x.back() = 1;
  const Tensor sums = sum_over_blocks(hidden_from_contraction(values * reshape(columns, spread_x)));
  const Tensor rows = reshape(transpose(sums, {1, 0, 2}), {columns.size(1), -1});
  Shape shape = x.shape();
  shape.back() = weight.size(-2);
  return reshape(slice(rows, 1, 0, shape.back()), shape);
}

int64_t portable_product_bytes(const TensorSpecs& operands, const Attributes& /*attributes*/) {
  const int64_t rows = element_count(operands[0].shape) / operands[0].shape.back();
  int64_t floats = 0;
  for (const TensorSpec& weight : operands) {
    if (weight.is_packed() || (weight.rank() == 3 && weight.identity())) {
      const int64_t out = weight.shape.end()[-2];
      const int64_t in = weight.shape.back();
      // A packed product stores x transposed, and its result before that is transposed back.
      floats += weight.is_packed() && !has_packed_product(weight) ? out * in : rows * (out + in);
    }
  }
  return floats * size_of(DType::kF32);
}

Tensor materialized(const Tensor& x) {
  return apply_single(kBarrierOp, {x});
}

}  // namespace packlane
