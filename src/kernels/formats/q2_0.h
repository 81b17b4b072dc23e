#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::q2_0 {

struct Format {
  static constexpr size_t kBlockElements = 64;
  static constexpr size_t kBlockBytes = 18;
  using Group = CodeGroup<3, 1>;

  PACKLANE_INLINE static Group unpack(TileBlock block, size_t index) {
    Group group = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      group.codes[j] = spread_fields(block.word(2 + index * 8 + j / 4 * 4), j % 4 * 8, 2);
    }
    group.scale[0] = block.half(0);
    return group;
  }
};

}  // namespace packlane::kernels::q2_0
