#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::q1_0 {

struct Format {
  static constexpr size_t kBlockElements = 128;
  static constexpr size_t kBlockBytes = 18;
  using Group = OffsetGroup<1>;

  PACKLANE_INLINE static Group unpack(TileBlock block, size_t index) {
    Group group = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      group.codes[j] = spread_fields(block.word(2 + index * 4), 4 * j, 1);
    }
    group.scale[0] = block.half(0) * 2.0F;
    group.offset[0] = -block.half(0);
    return group;
  }
};

}  // namespace packlane::kernels::q1_0
