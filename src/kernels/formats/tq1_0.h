#pragma once

#include "kernels/unpack/unpack.h"

namespace packlane::kernels::tq1_0 {

/// Digit `place` in base 3 of each byte, read as a fraction of 256.
PACKLANE_INLINE Words digits(Words value, size_t place) {
  // Signed bytes compare faster, and tripling keeps an offset of 128.
  auto fractions = bits_as<Bytes>(value ^ 0x80808080U);
  PACKLANE_UNROLL
  for (size_t i = 0; i < place; ++i) {
    fractions += fractions + fractions;
    keep_in_register(fractions);
  }
  const auto centred = bits_as<SignedBytes>(fractions);
  return bits_as<Words>(-(centred > 85 - 128) - (centred > 170 - 128));
}

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 54;
  using Group = CodeGroup<2, 1>;

  PACKLANE_INLINE static Group unpack(TileBlock block, size_t index) {
    Group group = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      const size_t element = index * kGroupSize + 4 * j;
      if (element < 160) {
        group.codes[j] = digits(block.word(element % 32), element / 32);
      } else if (element < 240) {
        group.codes[j] = digits(block.word(32 + element % 16), (element - 160) / 16);
      } else {
        group.codes[j] = digits(block.word(48), (element - 240) / 4);
      }
    }
    group.scale[0] = block.half(52);
    return group;
  }
};

}  // namespace packlane::kernels::tq1_0
