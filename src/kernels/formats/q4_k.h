#pragma once

#include "kernels/unpack/shared_fields.h"

namespace packlane::kernels::q4_k {

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 144;
  using Group = OffsetGroup<15>;

  template <class Block>
  PACKLANE_INLINE static GroupIn<Group, Block> unpack(Block block, size_t index) {
    GroupIn<Group, Block> group = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      group.codes[j] = block.codes(16 + index / 2 * 32 + 4 * j, index % 2 * 4, 4);
    }
    read_k_scales(block, index, group);
    return group;
  }
};

}  // namespace packlane::kernels::q4_k
