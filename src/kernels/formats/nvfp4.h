#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::nvfp4 {

/// Half of an unsigned E4M3 float, with zero for NaN.
PACKLANE_INLINE Floats halved_scale(Words byte) {
  const auto bits = bits_as<Ints>(select(byte == 0x7f, Words{}, byte & 0x7fU));
  return select(bits < 8, to_floats(bits) * 0x1p-10F,
                bits_as<Floats>((bits << 20) + ((127 - 8) << 23)));
}

struct Format {
  static constexpr size_t kBlockElements = 64;
  static constexpr size_t kBlockBytes = 36;
  using Group = CodeGroup<24, 12, 2>;

  PACKLANE_INLINE static Group unpack(TileBlock block, size_t index) {
    Group group = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      const Words nibbles = block.word(4 + index * 16 + j / 4 * 8 + j % 2 * 4) >> (j % 4 / 2 * 4);
      group.codes[j] = look_up_nibbles(kLevelCodes<codebooks::kFp4Levels, Group::kZero>, nibbles);
    }
    PACKLANE_UNROLL
    for (size_t part = 0; part < 2; ++part) {
      group.scale[part] = halved_scale(unsigned_byte(block.word(0), 2 * index + part));
    }
    return group;
  }
};

}  // namespace packlane::kernels::nvfp4
