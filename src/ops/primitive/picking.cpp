// Ops that pick elements by their index or their rank, and running sums.
#include <limits>
#include <numeric>

#include "base/arithmetic.h"
#include "base/text.h"
#include "ops/primitive/loops.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

/// Not every compiler takes a loop, so only a long `top_k` is one.
constexpr int64_t kMostUnrolledPicks = 64;

Shape with_size(Shape shape, int64_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

/// Moves `count` axes that start at `from`, so that they start at `to`.
Tensor moved_axes(const Tensor& x, int64_t from, int64_t count, int64_t to) {
  Shape axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  const Shape moved(axes.begin() + from, axes.begin() + from + count);
  axes.erase(axes.begin() + from, axes.begin() + from + count);
  axes.insert(axes.begin() + to, moved.begin(), moved.end());
  return std::ranges::is_sorted(axes) ? x : transpose(x, axes);
}

/// It takes "count" elements from "start" upwards, "step" apart.
const Op kStridedSliceOp = {
    .name = "strided_slice",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      return {
          {with_size(operands[0].shape, attributes.integer("axis"), attributes.integer("count")),
           operands[0].dtype}};
    },
    .decompose = [](const Tensors& operands, const Attributes& attributes) -> Tensors {
      const Tensor steps = iota(attributes.integer("count"));
      const Tensor ids = steps * static_cast<int>(attributes.integer("step")) +
                         static_cast<int>(attributes.integer("start"));
      return {cast(take(operands[0], ids, attributes.integer("axis")), operands[0].dtype())};
    },
};

/// Adding shifted copies takes a number of steps that grows with the logarithm of the axis.
const Op kCumsumOp = {
    .name = "cumsum",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      require_dtype(operands[0], {DType::kF32, DType::kI32});
      return {{operands[0].shape, operands[0].dtype}};
    },
    .decompose = [](const Tensors& operands, const Attributes& attributes) -> Tensors {
      const int64_t axis = attributes.integer("axis");
      Tensor sums = operands[0];
      const Shape none(sums.rank(), 0);
      for (int64_t shift = 1; shift < sums.size(axis); shift *= 2) {
        const Tensor earlier = slice(sums, axis, 0, sums.size(axis) - shift);
        sums = sums + pad(earlier, with_size(none, axis, shift), none);
      }
      return {sums};
    },
};

/// Takes x [rows, size], the number of picks so far, i32 marks of the picked elements, and their
/// indices [rows, count].
const Op kTopStepOp = {
    .name = "top_k_step",
    .infer = [](const TensorSpecs& operands,
                const Attributes&) { return TensorSpecs(operands.begin() + 1, operands.end()); },
    .decompose = [](const Tensors& operands, const Attributes&) -> Tensors {
      const Tensor& x = operands[0];
      const Tensor is_left = equal(operands[2], 0);
      const double lowest = x.dtype() == DType::kF32 ? -std::numeric_limits<double>::infinity()
                                                     : std::numeric_limits<int32_t>::min();
      const Tensor peak = reduce_max(select(is_left, x, lowest), {1}, true);
      const Tensor is_best = is_left & (equal(x, peak) | not_equal(x, x));
      const Tensor places = iota(x.size(1));
      const Tensor pick =
          reduce_min(select(is_best, places, static_cast<int>(x.size(1) - 1)), {1}, true);
      return {operands[1] + 1, select(equal(places, pick), 1, operands[2]),
              dynamic_update(operands[3], 1, operands[1], pick)};
    },
};

/// Gives only the indices.
const Op kTopKOp = {
    .name = "top_k",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      require_dtype(operands[0], {DType::kF32, DType::kI32});
      const Shape& shape = operands[0].shape;
      const int64_t count = attributes.integer("count");
      if (shape.empty() || count < 1 || count > shape.back()) {
        fail("cannot take the ", count, " largest along the last axis of ", shape);
      }
      return {{with_size(shape, operands[0].rank() - 1, count), DType::kI32}};
    },
    .decompose = [](const Tensors& operands, const Attributes& attributes) -> Tensors {
      const int64_t count = attributes.integer("count");
      const Tensor x = reshape(operands[0], {-1, operands[0].size(-1)});
      const Tensor start = full({}, 0, DType::kI32);
      Tensors state = {start, full(x.shape(), 0, DType::kI32),
                       full({x.size(0), count}, 0, DType::kI32)};
      if (count > kMostUnrolledPicks) {
        const Tensor end = full({}, static_cast<double>(count), DType::kI32);
        state = loop(kTopStepOp, {}, {x}, start, end, {state[1], state[2]});
      } else {
        for (int64_t pick = 0; pick < count; ++pick) {
          state = apply_op(kTopStepOp, {x, state[0], state[1], state[2]});
        }
      }
      return {reshape(state.back(), with_size(operands[0].shape(), operands[0].rank() - 1, count))};
    },
};

}  // namespace

Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop, int64_t step) {
  if (step == 1) {
    return slice(x, axis, start, stop);
  }
  return within("slice", [&] {
    axis = checked_axis(axis, x.rank());
    const auto [low, high] = step > 0 ? std::pair(start, stop) : std::pair(stop + 1, start + 1);
    if (step == 0 || low < 0 || low >= high || high > x.size(axis)) {
      fail("cannot take ", start, " to ", stop, " in steps of ", step, " from axis ", axis, " of ",
           x.shape());
    }
    step = std::clamp(step, -x.size(axis), x.size(axis));
    const int64_t count = divide_up(high - low, std::abs(step));
    const Attributes attributes = {
        {"axis", axis}, {"start", start}, {"step", step}, {"count", count}};
    // IREE fails on a strided slice that is then reversed, so going down is a gather.
    return step > 0 ? apply_single(kStridedSliceOp, {x}, attributes)
                    : kStridedSliceOp.decompose({x}, attributes)[0];
  });
}

Tensor take(const Tensor& x, const Tensor& ids, int64_t axis) {
  axis = within("take", [&] { return checked_axis(axis, x.rank()); });
  return moved_axes(gather(moved_axes(x, axis, 1, 0), ids), 0, ids.rank(), axis);
}

Tensor take_along_axis(const Tensor& x, const Tensor& ids, int64_t axis) {
  return within("take_along_axis", [&] {
    axis = checked_axis(axis, x.rank());
    if (ids.rank() != x.rank() ||
        !std::ranges::equal(with_size(ids.shape(), axis, 1), x.shape(), std::less_equal<>())) {
      fail("ids ", ids.shape(), " do not fit ", x.shape());
    }
    const Shape strides = strides_of(x.shape());
    Tensor places =
        clamp(ids, 0, static_cast<int>(x.size(axis) - 1)) * static_cast<int>(strides[axis]);
    for (int64_t other = 0; other < x.rank(); ++other) {
      if (other != axis && ids.size(other) > 1) {
        const Tensor steps = iota(ids.size(other)) * static_cast<int>(strides[other]);
        places = places + reshape(steps, with_size(Shape(x.rank(), 1), other, -1));
      }
    }
    return gather(reshape(x, {-1}), places);
  });
}

Tensor cumsum(const Tensor& x, int64_t axis) {
  axis = within("cumsum", [&] { return checked_axis(axis, x.rank()); });
  return apply_single(kCumsumOp, {x}, {{"axis", axis}});
}

std::pair<Tensor, Tensor> top_k(const Tensor& x, int64_t count) {
  const Tensor ids = apply_single(kTopKOp, {x}, {{"count", count}});
  return {take_along_axis(x, ids, -1), ids};
}

}  // namespace packlane
