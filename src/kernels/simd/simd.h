// The vector vocabulary of the kernels. Only the files named after a processor use intrinsics.
#pragma once

#ifdef __aarch64__
#include "kernels/simd/simd_arm.h"
#else
#include "kernels/simd/simd_x86.h"
#endif

namespace packlane::kernels {

PACKLANE_INLINE Floats to_floats(Words value) {
  return to_floats(bits_as<Ints>(value));
}

/// Byte `index` of each lane, as a signed number.
PACKLANE_INLINE Ints signed_byte(Words value, size_t index) {
  return bits_as<Ints>(value << (24 - 8 * index)) >> 24;
}

template <class Vector>
PACKLANE_INLINE Vector unsigned_byte(Vector value, size_t index) {
  return (value >> (8 * index)) & 0xffU;
}

/// 2^x to about 2e-6, for x up to 127. It is exactly 1 at 0, and exactly 0 from -127 down.
template <class Vector>
PACKLANE_INLINE Vector power_of_two(Vector x) {
  // Adding this leaves the nearest integer, with the exponent's bias, in the low bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  constexpr float kTaylor[] = {9.6181291e-3F, 5.5504109e-2F, 0.24022651F, 0.69314718F, 1.0F};
  x = maximum(splat<Vector>(-127), x);
  const Vector rounded = x + kRounder;
  const Vector rest = x - (rounded - kRounder);
  auto series = splat<Vector>(1.3333558e-3F);
  PACKLANE_UNROLL
  for (const float coefficient : kTaylor) {
    series = multiply_add(series, rest, splat<Vector>(coefficient));
  }
  return series * bits_as<Vector>(bits_as<decltype(x < 0)>(rounded) << 23);
}

inline constexpr float kLog2OfE = 1.44269504F;

}  // namespace packlane::kernels
