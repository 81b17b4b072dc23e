#pragma once

#include "kernels/simd/simd.h"

namespace packlane::kernels::f16 {

struct Format {
  using Element = uint16_t;

  PACKLANE_INLINE static WideFloats widen(const Element* elements) {
    return load_wide_halves(reinterpret_cast<const uint8_t*>(elements));
  }
};

}  // namespace packlane::kernels::f16
