#pragma once

#include "kernels/simd/simd.h"

namespace packlane::kernels::f32 {

struct Format {
  using Element = float;

  PACKLANE_INLINE static Floats widen(const Element* elements) { return load<Floats>(elements); }
};

}  // namespace packlane::kernels::f32
