#pragma once

#include "kernels/unpack/unpack.h"

namespace packlane::kernels::q2_k {

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 84;
  using Group = OffsetGroup<3, 2>;

  template <class Block>
  PACKLANE_INLINE static GroupIn<Group, Block> unpack(Block block, size_t index) {
    GroupIn<Group, Block> group = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      group.codes[j] = block.codes(16 + index / 4 * 32 + 4 * j, index % 4 * 2, 2);
    }
    PACKLANE_UNROLL
    for (size_t part = 0; part < 2; ++part) {
      const auto multipliers = block.word(index / 2 * 4) >> (index % 2 * 16 + part * 8);
      group.scale[part] = block.half(80) * to_floats(multipliers & 15U);
      group.offset[part] = -block.half(82) * to_floats((multipliers >> 4) & 15U);
    }
    return group;
  }
};

}  // namespace packlane::kernels::q2_k
