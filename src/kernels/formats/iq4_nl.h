#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::iq4_nl {

struct Format {
  static constexpr size_t kBlockElements = 32;
  static constexpr size_t kBlockBytes = 18;
  using Group = CodeGroup<241, 128>;

  template <class Block>
  PACKLANE_INLINE static GroupIn<Group, Block> unpack(Block block, size_t /*index*/) {
    GroupIn<Group, Block> group = {};
    look_up_iq4_levels(block, 2, group.codes);
    group.scale[0] = block.half(0);
    return group;
  }
};

}  // namespace packlane::kernels::iq4_nl
