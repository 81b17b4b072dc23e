#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::iq2_xxs {

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 66;
  using Group = CodeGroup<86, 43>;
  using Book = SignedCodebook<codebooks::kIq2Xxs, Group::kZero>;
  using Block = CodebookBlock<Format>;

  PACKLANE_INLINE static Indices indices(TileBlock block, size_t n) {
    return {block.word(2 + 8 * n), Words{}};
  }

  PACKLANE_INLINE static const uint8_t* whole_indices(TileBlock block, size_t n) {
    return block.at(2 + 8 * n);
  }

  PACKLANE_INLINE static Group unpack(const Block& block, size_t index) {
    Group group = {};
    const auto signs_at = [&block](size_t n) {
      return with_even_parity(spread_fields(block.word(6 + 8 * n), 0, 7));
    };
    block.look_up_group(signs_at, index, group.codes);
    group.scale[0] = block.half(0) * 0.125F * odd_multiplier(block.word(6 + 8 * index), 28, 4);
    return group;
  }
};

}  // namespace packlane::kernels::iq2_xxs
