#pragma once

#include "kernels/unpack/unpack.h"

namespace packlane::kernels::tq2_0 {

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 66;
  using Group = CodeGroup<3, 1>;

  template <class Block>
  PACKLANE_INLINE static GroupIn<Group, Block> unpack(Block block, size_t index) {
    GroupIn<Group, Block> group = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      group.codes[j] = block.codes(index / 4 * 32 + 4 * j, index % 4 * 2, 2);
    }
    group.scale[0] = block.half(64);
    return group;
  }
};

}  // namespace packlane::kernels::tq2_0
