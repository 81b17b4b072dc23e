#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::iq1_s {

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 50;
  using Group = CodeGroup<18, 9>;
  using Book = ShiftedTernaryCodebook;
  using Block = CodebookBlock<Format>;

  PACKLANE_INLINE static Indices indices(TileBlock block, size_t n) {
    return {block.word(2 + 4 * n), spread_fields(block.word(34 + n / 2 * 4), n % 2 * 16, 3)};
  }

  PACKLANE_INLINE static Group unpack(const Block& block, size_t index) {
    Group group = {};
    const auto extras_at = [&block](size_t n) {
      return block.word(34 + n / 2 * 4) << (n % 2 == 0 ? 16 : 0);
    };
    const auto shifts_down_at = [&](size_t n) {
      return bits_as<Words>(bits_as<Ints>(extras_at(n)) >> 31);
    };
    block.look_up_group(shifts_down_at, index, group.codes);
    group.scale[0] = block.half(0) * 0.125F * odd_multiplier(extras_at(index), 28, 3);
    return group;
  }
};

}  // namespace packlane::kernels::iq1_s
