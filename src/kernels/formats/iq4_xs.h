#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::iq4_xs {

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 136;
  using Group = CodeGroup<241, 128>;

  template <class Block>
  PACKLANE_INLINE static GroupIn<Group, Block> unpack(Block block, size_t index) {
    GroupIn<Group, Block> group = {};
    look_up_iq4_levels(block, 8 + index * 16, group.codes);
    const auto low = (block.word(4) >> (4 * index)) & 15U;
    const auto high = ((shorts_at(block, 2) << 4) >> (2 * index)) & 0x30U;
    group.scale[0] = block.half(0) * to_floats((low | high) - 32U);
    return group;
  }
};

}  // namespace packlane::kernels::iq4_xs
