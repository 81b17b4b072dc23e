#pragma once

#include "kernels/unpack/shared_fields.h"

namespace packlane::kernels::q5_0 {

struct Format {
  static constexpr size_t kBlockElements = 32;
  static constexpr size_t kBlockBytes = 22;
  using Group = CodeGroup<31, 16>;

  template <class Block>
  PACKLANE_INLINE static GroupIn<Group, Block> unpack(Block block, size_t /*index*/) {
    GroupIn<Group, Block> group = {};
    read_split_nibbles(block, 6, group.codes);
    add_fifth_bits(block.word(2), group.codes);
    group.scale[0] = block.half(0);
    return group;
  }
};

}  // namespace packlane::kernels::q5_0
