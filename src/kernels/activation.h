// The activation functions of ops/nn/activation_kind.h, on vectors.
#pragma once

#include "kernels/simd/simd.h"
#include "ops/nn/activation_kind.h"

namespace packlane::kernels {

/// x / (1 + 2^exponent)
template <class Vector>
PACKLANE_INLINE Vector times_logistic(Vector x, Vector exponent) {
  return x / (1.0F + power_of_two(minimum(splat<Vector>(126), exponent)));
}

/// Abramowitz and Stegun's formula 7.1.26 gives the normal distribution's tail beyond |x|.
template <class Vector>
PACKLANE_INLINE Vector gelu_erf(Vector x) {
  constexpr float kSeries[] = {-1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F};
  const Vector size = maximum(-x, x);
  const Vector t = 1.0F / (1.0F + size * (0.3275911F * 0.70710678F));
  Vector series = t * 1.061405429F;
  PACKLANE_UNROLL
  for (const float coefficient : kSeries) {
    series = (series + coefficient) * t;
  }
  return maximum(Vector{}, x) - size * series * power_of_two(x * x * (-0.5F * kLog2OfE) - 1.0F);
}

/// It is not inlined, so that the kernels of each format hold only the common ones.
template <class Vector>
__attribute__((noinline)) Vector rarer_activation(Activation activation, Vector x) {
  switch (activation) {
    case Activation::kGeluErf:
      return gelu_erf(x);
    case Activation::kRelu:
      return maximum(Vector{}, x);
    case Activation::kReluSquared:
      return maximum(Vector{}, x) * x;
    case Activation::kSigmoid:
      return times_logistic(splat<Vector>(1), x * -kLog2OfE);
    case Activation::kTanh:
      return times_logistic(splat<Vector>(2), x * (-2 * kLog2OfE)) - 1.0F;
    default:
      x = minimum(splat<Vector>(kSwigluLimit), x);
      return times_logistic(x, x * (-kSwigluSlope * kLog2OfE));
  }
}

template <class Vector>
PACKLANE_INLINE Vector activate(Activation activation, Vector x) {
  if (activation > Activation::kGeluTanh) {
    return rarer_activation(activation, x);
  }
  // Both are x times a logistic function: of x for SiLU, and of a cubic in x for GELU.
  constexpr float kGeluSlope = 1.59576912F;
  Vector exponent = x * -kLog2OfE;
  if (activation == Activation::kGeluTanh) {
    exponent *= x * x * (0.044715F * kGeluSlope) + kGeluSlope;
  }
  return times_logistic(x, exponent);
}

template <class Vector>
PACKLANE_INLINE Vector gated(Activation activation, Vector gate, Vector up) {
  if (activation == Activation::kClampedSwiglu) {
    up = maximum(splat<Vector>(-kSwigluLimit), minimum(splat<Vector>(kSwigluLimit), up)) + 1.0F;
  }
  return up * activate(activation, gate);
}

}  // namespace packlane::kernels
