// Tensor ops. Each checks its operands when called, and throws an Error that names the op.
//
// Arithmetic is on f32 and i32, and broadcasts as NumPy does. Other types are for storage: `cast`
// them first. A negative axis counts from the end.
#pragma once

#include <utility>
#include <vector>

#include "packlane/tensor/tensor.h"

namespace packlane {

/// A tensor, or a number that takes the type of the other operand.
class Operand {
 public:
  // NOLINTBEGIN(google-explicit-constructor, misc-explicit-constructor)
  Operand(Tensor tensor) : tensor_(std::move(tensor)) {}
  Operand(double number) : number_(number) {}
  Operand(int number) : number_(number) {}
  // NOLINTEND(google-explicit-constructor, misc-explicit-constructor)

  [[nodiscard]] Tensor as_tensor(const Operand& other) const;

 private:
  std::optional<Tensor> tensor_;
  double number_ = 0;
};

// Making tensors.

Tensor full(const Shape& shape, double value, DType dtype = DType::kF32);
/// i32: 0, 1, ..., count - 1.
Tensor iota(int64_t count);

// Types.

/// Converts values, decoding a packed tensor. A float becomes an integer by rounding towards zero.
/// One that is out of range saturates when eager, and gives an unspecified number when compiled.
Tensor cast(const Tensor& x, DType dtype);
/// Reads the same bits as another type of the same size.
Tensor bitcast(const Tensor& x, DType dtype);

// Element by element.

Tensor operator+(const Operand& a, const Operand& b);
Tensor operator-(const Operand& a, const Operand& b);
Tensor operator*(const Operand& a, const Operand& b);
/// Integers round towards zero.
Tensor operator/(const Operand& a, const Operand& b);
Tensor operator-(const Tensor& x);
Tensor maximum(const Operand& a, const Operand& b);
Tensor minimum(const Operand& a, const Operand& b);
Tensor clamp(const Tensor& x, const Operand& low, const Operand& high);
Tensor pow(const Operand& base, const Operand& exponent);

/// On i32 and on booleans.
Tensor operator&(const Operand& a, const Operand& b);
Tensor operator|(const Operand& a, const Operand& b);
Tensor operator^(const Operand& a, const Operand& b);
/// On i32. Zeros come in from either side.
Tensor operator<<(const Operand& a, const Operand& b);
Tensor operator>>(const Operand& a, const Operand& b);

Tensor equal(const Operand& a, const Operand& b);
Tensor not_equal(const Operand& a, const Operand& b);
Tensor less(const Operand& a, const Operand& b);
Tensor less_equal(const Operand& a, const Operand& b);
Tensor greater(const Operand& a, const Operand& b);
Tensor greater_equal(const Operand& a, const Operand& b);
Tensor select(const Tensor& condition, const Operand& if_true, const Operand& if_false);

Tensor abs(const Tensor& x);
Tensor floor(const Tensor& x);
/// Ties go to the even neighbour.
Tensor round(const Tensor& x);
Tensor exp(const Tensor& x);
Tensor log(const Tensor& x);
Tensor sqrt(const Tensor& x);
Tensor rsqrt(const Tensor& x);
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tanh(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor sigmoid(const Tensor& x);

// Views. They pass the encoding on. Those that keep whole blocks stay packed when compiled.

/// One dimension may be -1.
Tensor reshape(const Tensor& x, Shape shape);
Tensor squeeze(const Tensor& x, int64_t axis);
Tensor unsqueeze(const Tensor& x, int64_t axis);
/// Swaps the last two axes.
Tensor transpose(const Tensor& x);
/// Axis i of the result is axis `permutation[i]` of x.
Tensor transpose(const Tensor& x, const std::vector<int64_t>& permutation);
/// From `start` up to, but without, `stop`.
Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop);
/// Every `step`th element from `start`. A negative step goes down, to just above `stop`.
Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop, int64_t step);
/// Passes an encoding on only if all parts have it.
Tensor concat(const Tensors& parts, int64_t axis);

// Moving values.

Tensor broadcast_to(const Tensor& x, const Shape& shape);
/// Adds `before[i]` and `after[i]` copies of `value` around axis i.
Tensor pad(const Tensor& x, const Shape& before, const Shape& after, double value = 0);
/// Picks along the first axis, giving the shape of `ids` and then the table's other axes. Ids out
/// of range are clamped. Only the picked rows of a packed table are decoded, and a table of 16-bit
/// floats gives f32.
Tensor gather(const Tensor& table, const Tensor& ids);
/// The same along any axis, whose place the axes of `ids` take.
Tensor take(const Tensor& x, const Tensor& ids, int64_t axis);
/// One element of x for each id. The ids have x's rank, and are no larger along the other axes.
Tensor take_along_axis(const Tensor& x, const Tensor& ids, int64_t axis);
/// `size` elements of an axis, from an i32 scalar that is clamped so that they fit.
Tensor dynamic_slice(const Tensor& x, int64_t axis, const Tensor& start, int64_t size);
/// x with `update` written over it along an axis, from a start that is clamped likewise.
Tensor dynamic_update(const Tensor& x, int64_t axis, const Tensor& start, const Tensor& update);

// Reductions.

Tensor reduce_sum(const Tensor& x, const std::vector<int64_t>& axes, bool keep_axes = false);
Tensor reduce_mean(const Tensor& x, const std::vector<int64_t>& axes, bool keep_axes = false);
Tensor reduce_max(const Tensor& x, const std::vector<int64_t>& axes, bool keep_axes = false);
Tensor reduce_min(const Tensor& x, const std::vector<int64_t>& axes, bool keep_axes = false);
/// i32: the index of the first largest element.
Tensor argmax(const Tensor& x, int64_t axis);
/// Each element becomes the sum of those up to it.
Tensor cumsum(const Tensor& x, int64_t axis);
/// The `count` largest elements along the last axis, from the largest down, and their i32 indices.
/// The first wins a tie. The time grows with `count` times the axis.
std::pair<Tensor, Tensor> top_k(const Tensor& x, int64_t count);

// Products.

/// [..., m, k] times [..., k, n], where the leading axes broadcast. `matmul(x, transpose(weight))`
/// and `matmul(weight, x)` keep a packed or 16-bit weight as it is stored.
Tensor matmul(const Tensor& a, const Tensor& b);

/// x [..., in] times the transpose of a weight [out, in], computed now. The weight's data, not its
/// spec, picks the kernel; a packed one is decoded a few rows at a time. Arithmetic is f32.
Tensor matmul_auto_dispatch(const Tensor& x, const TensorData& weight);

}  // namespace packlane
