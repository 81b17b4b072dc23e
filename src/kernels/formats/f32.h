#pragma once

#include "kernels/simd/simd.h"

namespace packlane::kernels::f32 {

struct Format {
  using Element = float;

  PACKLANE_INLINE static WideFloats widen(const Element* elements) {
    return load<WideFloats>(elements);
  }
};

}  // namespace packlane::kernels::f32
