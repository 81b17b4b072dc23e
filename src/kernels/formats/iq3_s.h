#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::iq3_s {

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 110;
  using Group = CodeGroup<30, 15>;
  using Book = SignedCodebook<codebooks::kIq3S, Group::kZero>;
  using Block = CodebookBlock<Format>;

  PACKLANE_INLINE static Indices indices(TileBlock block, size_t n) {
    return {block.word(2 + 4 * n), spread_fields(block.word(66 + n / 8 * 4), n % 8 * 4, 1)};
  }

  PACKLANE_INLINE static Group unpack(const Block& block, size_t index) {
    Group group = {};
    const auto signs_at = [&block](size_t n) { return block.word(74 + 4 * n); };
    block.look_up_group(signs_at, index, group.codes);
    group.scale[0] = block.half(0) * odd_multiplier(block.word(106), 4 * index, 4);
    return group;
  }
};

}  // namespace packlane::kernels::iq3_s
