#pragma once

#include "kernels/unpack/unpack.h"

namespace packlane::kernels::q3_k {

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 110;
  static constexpr bool kSharesManyWords = true;
  using Group = CodeGroup<7, 4, 2>;

  template <class Block>
  PACKLANE_INLINE static GroupIn<Group, Block> unpack(Block block, size_t index) {
    GroupIn<Group, Block> group = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      group.codes[j] = block.codes(32 + index / 4 * 32 + 4 * j, index % 4 * 2, 2) |
                       block.codes_at(4 * j, index, 1, 2);
    }
    const size_t four = index / 2;
    const auto multipliers =
        block.codes(96 + four % 2 * 4, four / 2 * 4, 4) | block.codes_at(104, four * 2, 2, 4);
    PACKLANE_UNROLL
    for (size_t part = 0; part < 2; ++part) {
      group.scale[part] =
          block.half(108) * to_floats(unsigned_byte(multipliers, index % 2 * 2 + part) - 32U);
    }
    return group;
  }
};

}  // namespace packlane::kernels::q3_k
