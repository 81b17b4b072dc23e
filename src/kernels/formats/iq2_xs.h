#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::iq2_xs {

/// The low bytes of the four codes of a group, or the high ones, in the order 0, 2, 1, 3. That
/// takes fewer steps than their own order.
PACKLANE_INLINE Words code_bytes(TileBlock block, size_t index, size_t byte) {
  const Words first = block.word(2 + 8 * index) >> (8 * byte);
  const Words second = block.word(6 + 8 * index) << (8 - 8 * byte);
  return (first & 0x00ff00ffU) | (second & 0xff00ff00U);
}

struct Format {
  static constexpr size_t kBlockElements = 256;
  static constexpr size_t kBlockBytes = 74;
  using Group = CodeGroup<86, 43, 2>;
  using Book = SignedCodebook<codebooks::kIq2Xs, Group::kZero>;
  using Block = CodebookBlock<Format>;

  PACKLANE_INLINE static Indices indices(TileBlock block, size_t n) {
    return {code_bytes(block, n, 0), code_bytes(block, n, 1) & kEachByte};
  }

  PACKLANE_INLINE static const uint8_t* whole_indices(TileBlock block, size_t n) {
    return block.at(2 + 8 * n);
  }

  PACKLANE_INLINE static Group unpack(const Block& block, size_t index) {
    Group group = {};
    Words codes[kGroupVectors];
    const auto signs_at = [&block](size_t n) {
      return with_even_parity((code_bytes(block, n, 1) >> 1) & 0x7f7f7f7fU);
    };
    block.look_up_group(signs_at, index, codes);
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      constexpr size_t kOrder[] = {0, 1, 4, 5, 2, 3, 6, 7};
      group.codes[j] = codes[kOrder[j]];
    }
    PACKLANE_UNROLL
    for (size_t part = 0; part < 2; ++part) {
      group.scale[part] =
          block.half(0) * 0.125F *
          odd_multiplier(block.word(66 + index / 4 * 4), index % 4 * 8 + part * 4, 4);
    }
    return group;
  }
};

}  // namespace packlane::kernels::iq2_xs
