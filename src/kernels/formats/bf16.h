#pragma once

#include "kernels/simd/simd.h"

namespace packlane::kernels::bf16 {

struct Format {
  using Element = uint16_t;

  PACKLANE_INLINE static WideFloats widen(const Element* elements) {
    return load_wide_bf16(elements);
  }
};

}  // namespace packlane::kernels::bf16
