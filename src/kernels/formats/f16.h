#pragma once

#include "kernels/simd/simd.h"

namespace packlane::kernels::f16 {

struct Format {
  using Element = uint16_t;

  PACKLANE_INLINE static Floats widen(const Element* elements) { return load_halves(elements); }
};

}  // namespace packlane::kernels::f16
