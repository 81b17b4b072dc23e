#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::f8_e4m3 {

struct Format {
  using Element = int8_t;

  /// Moved into the fields of an f16, the bits give a 256th of the value, subnormal or not.
  PACKLANE_INLINE static Floats widen_lanes(const Element* elements) {
    const HalfWords moved = load_bytes_as_halves(elements) << 7;
    // Bit 14 is a copy of the sign. It must be set only for NaN, whose ones carry into it.
    const HalfWords halves = moved ^ ((moved + 0x80) & 0x4000);
    return load_halves(&halves) * 256.0F;
  }

  PACKLANE_INLINE static WideFloats widen(const Element* elements) {
#ifdef __AVX512F__
    return side_by_side(widen_lanes(elements), widen_lanes(elements + kLanes));
#else
    return widen_lanes(elements);
#endif
  }
};

}  // namespace packlane::kernels::f8_e4m3
