#pragma once

#include "kernels/unpack/unpack.h"

namespace packlane::kernels::q8_z {

struct Format {
  static constexpr size_t kBlockElements = 32;
  static constexpr size_t kBlockBytes = 37;
  static constexpr size_t kZeroPointByte = 36;
  using Group = OffsetGroup<255, 1, 128>;

  PACKLANE_INLINE static Group unpack(TileBlock block, size_t /*index*/) {
    Group group = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      group.codes[j] = block.word(4 + 4 * j) ^ 0x80808080U;
    }
    group.scale[0] = bits_as<Floats>(block.word(0));
    group.offset[0] = group.scale[0] * (128.0F - to_floats(load_bytes(block.at(kZeroPointByte))));
    return group;
  }
};

}  // namespace packlane::kernels::q8_z
