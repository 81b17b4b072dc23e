#pragma once

#include "kernels/unpack/unpack.h"

namespace packlane::kernels::q6_k {

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 210;
  using Group = CodeGroup<63, 32, 2>;

  template <class Block>
  PACKLANE_INLINE static GroupIn<Group, Block> unpack(Block block, size_t index) {
    GroupIn<Group, Block> group = {};
    const size_t half = index / 4;
    const size_t quarter = index % 4;
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      group.codes[j] = block.codes(half * 64 + quarter % 2 * 32 + 4 * j, quarter / 2 * 4, 4) |
                       block.codes_at(128 + half * 32 + 4 * j, quarter * 2, 2, 4);
    }
    PACKLANE_UNROLL
    for (size_t part = 0; part < 2; ++part) {
      const auto scale = signed_byte(block.word(192 + index / 2 * 4), index % 2 * 2 + part);
      group.scale[part] = block.half(208) * to_floats(scale);
    }
    return group;
  }
};

}  // namespace packlane::kernels::q6_k
