#pragma once

#include "kernels/simd/simd.h"

namespace packlane::kernels::bf16 {

struct Format {
  using Element = uint16_t;

  PACKLANE_INLINE static Floats widen(const Element* elements) {
    return bits_as<Floats>(load_shorts(elements) << 16);
  }
};

}  // namespace packlane::kernels::bf16
