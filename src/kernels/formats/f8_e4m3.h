#pragma once

#include "kernels/simd.h"

namespace packlane::kernels::f8_e4m3 {

struct Format {
  using Element = int8_t;

  /// Moved into the fields of an f16, the bits give a 256th of the value, subnormal or not.
  PACKLANE_INLINE static Floats widen(const Element* elements) {
    using Bytes = int8_t __attribute__((vector_size(kLanes)));
    using Halves = uint16_t __attribute__((vector_size(2 * kLanes)));
    const Halves moved = __builtin_convertvector(load<Bytes>(elements), Halves) << 7;
    // Bit 14 is a copy of the sign. It must be set only for NaN, whose ones carry into it.
    const Halves halves = moved ^ ((moved + 0x80) & 0x4000);
    return load_halves(&halves) * 256.0F;
  }
};

}  // namespace packlane::kernels::f8_e4m3
