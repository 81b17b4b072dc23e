#pragma once

#include "kernels/simd/simd.h"

namespace packlane::kernels::bf16 {

struct Format {
  using Element = uint16_t;

  PACKLANE_INLINE static WideFloats widen(const Element* elements) {
    return bits_as<WideFloats>(load_wide_shorts(elements) << 16);
  }
};

}  // namespace packlane::kernels::bf16
