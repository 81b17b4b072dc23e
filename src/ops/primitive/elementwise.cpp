// Arithmetic, logic, comparison and selection. Each op is named as in StableHLO.
#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <type_traits>

#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"

namespace packlane {
namespace {

using Boolean = uint8_t;

template <class T>
constexpr DType kDTypeOf = std::is_same_v<T, float>     ? DType::kF32
                           : std::is_same_v<T, int32_t> ? DType::kI32
                                                        : DType::kBool;

template <class Function, class T>
Tensor map_pairs(const Tensor& a, const Tensor& b, const TensorSpec& result) {
  using Value = std::invoke_result_t<Function, T, T>;
  using Out = std::conditional_t<std::is_same_v<Value, bool>, Boolean, T>;
  const Tensor left = broadcast_to(a, result.shape);
  const T* first = elements<T>(left).data();
  std::vector<Out> out(element_count(result.shape));
  if (elements<T>(b).size() == 1) {
    const T second = elements<T>(b)[0];
    for (size_t i = 0; i < out.size(); ++i) {
      out[i] = static_cast<Out>(Function{}(first[i], second));
    }
  } else {
    const Tensor right = broadcast_to(b, result.shape);
    const T* second = elements<T>(right).data();
    for (size_t i = 0; i < out.size(); ++i) {
      out[i] = static_cast<Out>(Function{}(first[i], second[i]));
    }
  }
  return dense_tensor(result, std::move(out));
}

TensorSpec pair_result(const TensorSpec& a, const TensorSpec& b) {
  if (a.dtype != b.dtype) {
    fail("operands ", to_string(a), " and ", to_string(b), " differ in type");
  }
  return {broadcast_shapes(a.shape, b.shape), a.dtype};
}

/// An op on two operands of type `First` or of type `Second`.
template <class Function, class First, class Second = First>
constexpr Op binary_op(std::string_view name) {
  return {
      .name = name,
      .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
        require_dtype(operands[0], {kDTypeOf<First>, kDTypeOf<Second>});
        TensorSpec result = pair_result(operands[0], operands[1]);
        if (std::is_same_v<std::invoke_result_t<Function, First, First>, bool>) {
          result.dtype = DType::kBool;
        }
        return {result};
      },
      .evaluate =
          [](const Tensors& operands, const Attributes&, const TensorSpecs& results) {
            return Tensors{operands[0].dtype() == kDTypeOf<First>
                               ? map_pairs<Function, First>(operands[0], operands[1], results[0])
                               : map_pairs<Function, Second>(operands[0], operands[1], results[0])};
          },
      .is_row_wise = rows_of_widest,
  };
}

/// Integers wrap around, as in StableHLO.
template <class Function>
struct Wrapping {
  float operator()(float a, float b) const { return Function{}(a, b); }
  int32_t operator()(int32_t a, int32_t b) const {
    return static_cast<int32_t>(Function{}(static_cast<uint32_t>(a), static_cast<uint32_t>(b)));
  }
};

struct Quotient {
  float operator()(float a, float b) const { return a / b; }
  int32_t operator()(int32_t a, int32_t b) const {
    return b == 0 ? -1 : static_cast<int32_t>(int64_t{a} / b);
  }
};

/// A NaN wins.
template <class Prefers>
struct Extreme {
  template <class T>
  T operator()(T a, T b) const {
    return Prefers{}(a, b) || std::isnan(a) ? a : b;
  }
};

struct Power {
  float operator()(float base, float exponent) const { return std::pow(base, exponent); }
};

template <bool kLeft>
struct Shift {
  int32_t operator()(int32_t value, int32_t count) const {
    const auto bits = static_cast<uint32_t>(value);
    if (static_cast<uint32_t>(count) > 31) {
      return 0;
    }
    return static_cast<int32_t>(kLeft ? bits << count : bits >> count);
  }
};

constexpr Op kSubtractOp = binary_op<Wrapping<std::minus<>>, float, int32_t>("subtract");
constexpr Op kDivideOp = binary_op<Quotient, float, int32_t>("divide");
constexpr Op kMaximumOp = binary_op<Extreme<std::greater<>>, float, int32_t>("maximum");
constexpr Op kMinimumOp = binary_op<Extreme<std::less<>>, float, int32_t>("minimum");
constexpr Op kPowerOp = binary_op<Power, float>("power");
constexpr Op kAndOp = binary_op<std::bit_and<>, int32_t, Boolean>("and");
constexpr Op kOrOp = binary_op<std::bit_or<>, int32_t, Boolean>("or");
constexpr Op kXorOp = binary_op<std::bit_xor<>, int32_t, Boolean>("xor");
constexpr Op kShiftLeftOp = binary_op<Shift<true>, int32_t>("shift_left");
constexpr Op kShiftRightOp = binary_op<Shift<false>, int32_t>("shift_right_logical");
constexpr Op kEqualOp = binary_op<std::equal_to<>, float, int32_t>("equal");
constexpr Op kNotEqualOp = binary_op<std::not_equal_to<>, float, int32_t>("not_equal");
constexpr Op kLessOp = binary_op<std::less<>, float, int32_t>("less");
constexpr Op kLessEqualOp = binary_op<std::less_equal<>, float, int32_t>("less_equal");

Tensors evaluate_select(const Tensors& operands, const Attributes& /*attributes*/,
                        const TensorSpecs& results) {
  const Shape& shape = results[0].shape;
  const Tensor condition = broadcast_to(operands[0], shape);
  const Tensor if_true = broadcast_to(operands[1], shape);
  const Tensor if_false = broadcast_to(operands[2], shape);
  const std::span<const Boolean> chosen = elements<Boolean>(condition);
  const std::byte* sources[] = {elements<std::byte>(if_false).data(),
                                elements<std::byte>(if_true).data()};
  const size_t size = size_of(results[0].dtype);
  std::vector<std::byte> out(chosen.size() * size);
  for (size_t i = 0; i < chosen.size(); ++i) {
    std::copy_n(sources[chosen[i] != 0 ? 1 : 0] + i * size, size, &out[i * size]);
  }
  return {dense_tensor(results[0], std::move(out))};
}

constexpr Op kSelectOp = {
    .name = "select",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      require_dtype(operands[0], {DType::kBool});
      const TensorSpec values = pair_result(operands[1], operands[2]);
      return {{broadcast_shapes(operands[0].shape, values.shape), values.dtype}};
    },
    .evaluate = evaluate_select,
    .is_row_wise = rows_of_widest,
};

Tensor apply_pair(const Op& op, const Operand& a, const Operand& b) {
  return apply_single(op, {a.as_tensor(b), b.as_tensor(a)});
}

}  // namespace

const Op kAddOp = binary_op<Wrapping<std::plus<>>, float, int32_t>("add");
const Op kMultiplyOp = binary_op<Wrapping<std::multiplies<>>, float, int32_t>("multiply");

Tensor Operand::as_tensor(const Operand& other) const {
  if (tensor_) {
    return *tensor_;
  }
  const DType dtype = other.tensor_ ? other.tensor_->dtype() : DType::kF32;
  if (!is_float(dtype) && number_ != std::trunc(number_)) {
    fail(number_, " cannot be combined with a tensor of ", dtype, "; cast the tensor first");
  }
  return full({}, number_, dtype);
}

Tensor operator+(const Operand& a, const Operand& b) {
  return apply_pair(kAddOp, a, b);
}

Tensor operator-(const Operand& a, const Operand& b) {
  return apply_pair(kSubtractOp, a, b);
}

Tensor operator*(const Operand& a, const Operand& b) {
  return apply_pair(kMultiplyOp, a, b);
}

Tensor operator/(const Operand& a, const Operand& b) {
  return apply_pair(kDivideOp, a, b);
}

Tensor maximum(const Operand& a, const Operand& b) {
  return apply_pair(kMaximumOp, a, b);
}

Tensor minimum(const Operand& a, const Operand& b) {
  return apply_pair(kMinimumOp, a, b);
}

Tensor operator&(const Operand& a, const Operand& b) {
  return apply_pair(kAndOp, a, b);
}

Tensor operator|(const Operand& a, const Operand& b) {
  return apply_pair(kOrOp, a, b);
}

Tensor operator^(const Operand& a, const Operand& b) {
  return apply_pair(kXorOp, a, b);
}

Tensor operator<<(const Operand& a, const Operand& b) {
  return apply_pair(kShiftLeftOp, a, b);
}

Tensor operator>>(const Operand& a, const Operand& b) {
  return apply_pair(kShiftRightOp, a, b);
}

Tensor equal(const Operand& a, const Operand& b) {
  return apply_pair(kEqualOp, a, b);
}

Tensor not_equal(const Operand& a, const Operand& b) {
  return apply_pair(kNotEqualOp, a, b);
}

Tensor less(const Operand& a, const Operand& b) {
  return apply_pair(kLessOp, a, b);
}

Tensor less_equal(const Operand& a, const Operand& b) {
  return apply_pair(kLessEqualOp, a, b);
}

Tensor greater(const Operand& a, const Operand& b) {
  return less(b, a);
}

Tensor greater_equal(const Operand& a, const Operand& b) {
  return less_equal(b, a);
}

Tensor pow(const Operand& base, const Operand& exponent) {
  // IREE computes exp(y * log(x)), which is a NaN for every negative base and for 0 to the 0.
  const Tensor x = base.as_tensor(exponent);
  const Tensor y = exponent.as_tensor(base);
  const Tensor size = select(equal(y, 0), 1, apply_single(kPowerOp, {abs(x), y}));
  const Tensor remainder = y - 2 * floor(y / 2);
  const Tensor of_negative =
      select(equal(remainder, 0), size,
             select(equal(remainder, 1), -size, std::numeric_limits<double>::quiet_NaN()));
  return select(less(x, 0), of_negative, size);
}

Tensor operator-(const Tensor& x) {
  return x * -1;
}

Tensor abs(const Tensor& x) {
  // Negating a zero would give -0.
  return maximum(x, 0 - x);
}

Tensor clamp(const Tensor& x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}

Tensor select(const Tensor& condition, const Operand& if_true, const Operand& if_false) {
  return apply_single(kSelectOp,
                      {condition, if_true.as_tensor(if_false), if_false.as_tensor(if_true)});
}

}  // namespace packlane
