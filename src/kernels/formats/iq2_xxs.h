#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::iq2_xxs {

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 66;
  static constexpr bool kPrefersLoop = true;
  using Group = CodeGroup<86, 43>;

  PACKLANE_INLINE static Group unpack(TileBlock block, size_t index) {
    Group group = {};
    const auto indices_at = [block](size_t n) { return Indices{block.word(2 + 8 * n), {}}; };
    const auto signs_at = [block](size_t n) {
      return with_even_parity(spread_fields(block.word(6 + 8 * n), 0, 7));
    };
    look_up_group<SignedCodebook<codebooks::kIq2Xxs, Group::kZero>>(indices_at, signs_at, index,
                                                                    group.codes);
    group.scale[0] = block.half(0) * 0.125F * odd_multiplier(block.word(6 + 8 * index), 28, 4);
    return group;
  }
};

}  // namespace packlane::kernels::iq2_xxs
