#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::iq2_s {

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 82;
  using Group = CodeGroup<86, 43, 2>;
  using Book = SignedCodebook<codebooks::kIq2S, Group::kZero>;
  using Block = CodebookBlock<Format>;

  PACKLANE_INLINE static Indices indices(TileBlock block, size_t n) {
    return {block.word(2 + 4 * n), spread_fields(block.word(66 + n / 4 * 4), n % 4 * 8, 2)};
  }

  PACKLANE_INLINE static Group unpack(const Block& block, size_t index) {
    Group group = {};
    const auto signs_at = [&block](size_t n) { return block.word(34 + 4 * n); };
    block.look_up_group(signs_at, index, group.codes);
    PACKLANE_UNROLL
    for (size_t part = 0; part < 2; ++part) {
      group.scale[part] =
          block.half(0) * 0.125F *
          odd_multiplier(block.word(74 + index / 4 * 4), index % 4 * 8 + part * 4, 4);
    }
    return group;
  }
};

}  // namespace packlane::kernels::iq2_s
