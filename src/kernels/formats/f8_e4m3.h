#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::f8_e4m3 {

struct Format {
  using Element = int8_t;

  /// Moved into the fields of an f16, the bits give a 256th of the value, subnormal or not.
  PACKLANE_INLINE static Floats widen(const Element* elements) {
    const HalfWords moved = load_bytes_as_halves(elements) << 7;
    // Bit 14 is a copy of the sign. It must be set only for NaN, whose ones carry into it.
    const HalfWords halves = moved ^ ((moved + 0x80) & 0x4000);
    return load_halves(&halves) * 256.0F;
  }
};

}  // namespace packlane::kernels::f8_e4m3
