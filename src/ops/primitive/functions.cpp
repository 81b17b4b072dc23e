// Functions of one f32. Each op is named as in StableHLO.
#include <algorithm>
#include <cmath>

#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

template <class Function>
constexpr Op function_op(std::string_view name, Function /*function*/) {
  return {
      .name = name,
      .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
        require_dtype(operands[0], {DType::kF32});
        return {{operands[0].shape, DType::kF32}};
      },
      .evaluate =
          [](const Tensors& operands, const Attributes&, const TensorSpecs& results) {
            const std::span<const float> values = elements<float>(operands[0]);
            std::vector<float> out(values.size());
            std::ranges::transform(values, out.begin(), Function{});
            return Tensors{dense_tensor(results[0], std::move(out))};
          },
      .is_row_wise = any_operand,
  };
}

}  // namespace

Tensor floor(const Tensor& x) {
  // LLVM turns `x == floor(x)` into a call of truncf, which IREE cannot link for a baseline CPU.
  const Tensor nearest = round(x);
  return select(less(x, nearest), nearest - 1, nearest);
}

Tensor round(const Tensor& x) {
  static const Op kOp =
      function_op("round_nearest_even", [](float value) { return std::nearbyint(value); });
  return apply_single(kOp, {x});
}

Tensor exp(const Tensor& x) {
  static const Op kOp = function_op("exponential", [](float value) { return std::exp(value); });
  return apply_single(kOp, {x});
}

Tensor log(const Tensor& x) {
  static const Op kOp = function_op("log", [](float value) { return std::log(value); });
  return apply_single(kOp, {x});
}

Tensor sqrt(const Tensor& x) {
  static const Op kOp = function_op("sqrt", [](float value) { return std::sqrt(value); });
  return apply_single(kOp, {x});
}

Tensor rsqrt(const Tensor& x) {
  static const Op kOp = function_op("rsqrt", [](float value) { return 1 / std::sqrt(value); });
  return apply_single(kOp, {x});
}

Tensor sin(const Tensor& x) {
  static const Op kOp = function_op("sine", [](float value) { return std::sin(value); });
  return apply_single(kOp, {x});
}

Tensor cos(const Tensor& x) {
  static const Op kOp = function_op("cosine", [](float value) { return std::cos(value); });
  return apply_single(kOp, {x});
}

Tensor tanh(const Tensor& x) {
  static const Op kOp = function_op("tanh", [](float value) { return std::tanh(value); });
  return apply_single(kOp, {x});
}

Tensor sigmoid(const Tensor& x) {
  static const Op kOp =
      function_op("logistic", [](float value) { return 1 / (1 + std::exp(-value)); });
  return apply_single(kOp, {x});
}

Tensor erf(const Tensor& x) {
  // StableHLO has no erf. This is Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7.
  const Tensor t = 1.0 / (1.0 + 0.3275911 * abs(x));
  Tensor series = t * 1.061405429;
  for (const double coefficient : {-1.453152027, 1.421413741, -0.284496736, 0.254829592}) {
    series = (series + coefficient) * t;
  }
  const Tensor size = 1.0 - series * exp(-(x * x));
  return select(less(x, 0), -size, size);
}

}  // namespace packlane
