#pragma once

#include "kernels/unpack/unpack.h"

namespace packlane::kernels::q8_0 {

struct Format {
  static constexpr size_t kBlockElements = 32;
  static constexpr size_t kBlockBytes = 34;
  using Group = CodeGroup<255, 128>;

  PACKLANE_INLINE static Group unpack(TileBlock block, size_t /*index*/) {
    Group group = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      group.codes[j] = block.word(2 + 4 * j) ^ 0x80808080U;
    }
    group.scale[0] = block.half(0);
    return group;
  }
};

}  // namespace packlane::kernels::q8_0
