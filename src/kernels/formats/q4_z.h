#pragma once

#include "kernels/unpack/shared_fields.h"

namespace packlane::kernels::q4_z {

struct Format {
  static constexpr size_t kBlockElements = 32;
  static constexpr size_t kBlockBytes = 21;
  static constexpr size_t kZeroPointByte = 20;
  using Group = OffsetGroup<15>;

  PACKLANE_INLINE static Group unpack(TileBlock block, size_t /*index*/) {
    Group group = {};
    read_split_nibbles(block, 4, group.codes);
    group.scale[0] = bits_as<Floats>(block.word(0));
    group.offset[0] = -group.scale[0] * to_floats(load_bytes(block.at(kZeroPointByte)));
    return group;
  }
};

}  // namespace packlane::kernels::q4_z
