#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::iq1_m {

/// The f16 whose four nibbles are at the top of the last four 16-bit fields.
PACKLANE_INLINE Floats scattered_scale(TileBlock block) {
  const Words nibbles =
      ((block.word(48) >> 12) & 0x000f000fU) | ((block.word(52) >> 4) & 0x0f000f00U);
  uint16_t halves[kLanes];
  store_shorts(halves, nibbles | (nibbles >> 12));
  return load_halves(halves);
}

/// The nibbles that go with indices 4n to 4n + 3, one in each byte.
PACKLANE_INLINE Words nibbles(TileBlock block, size_t n) {
  return spread_fields(block.word(32 + n / 2 * 4), n % 2 * 16, 4);
}

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 56;
  using Group = CodeGroup<18, 9, 2>;
  using Book = ShiftedTernaryCodebook;
  using Block = CodebookBlock<Format>;

  PACKLANE_INLINE static Indices indices(TileBlock block, size_t n) {
    return {block.word(4 * n), nibbles(block, n) & 0x07070707U};
  }

  PACKLANE_INLINE static Group unpack(const Block& block, size_t index) {
    Group group = {};
    const auto shifts_down_at = [&](size_t n) {
      return ((nibbles(block, n) >> 3) & kEachByte) * 0xffU;
    };
    block.look_up_group(shifts_down_at, index, group.codes);
    PACKLANE_UNROLL
    for (size_t part = 0; part < 2; ++part) {
      const size_t first = index % 4 / 2 * 16 + index % 2 * 6 + part * 3;
      group.scale[part] = scattered_scale(block) * 0.125F *
                          odd_multiplier(block.word(48 + index / 4 * 4), first, 3);
    }
    return group;
  }
};

}  // namespace packlane::kernels::iq1_m
