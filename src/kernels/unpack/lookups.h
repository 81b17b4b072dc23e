// The vocabulary of unpack steps that look codes up. The included file gives:
//
//   load_bytes_as_halves(address)       8 bytes, sign-extended to 16 bits
//   look_up_nibbles(table, value)       each byte becomes the item that its low half picks
//   spread_fields(value, first, bits)   byte i of each lane becomes the field of `bits` bits that
//                                       starts at bit `first + i * bits`
//   CodebookBlock<Format>               the Block of a format that has a FlaggedCodebook `Book` and
//                                       `indices(block, n)`, the block's indices 4n to 4n + 3
//     look_up_group(flags_at, index, codes)
//                                       the codes of group `index`. Bit i of `flags_at(n)` belongs
//                                       to element i of group n
//
// If the indices lie whole in the block, as bytes or in 16 bits each, a format says where with
// `whole_indices(block, n)`. Those of 16 bits are taken in the order 0, 2, 1, 3.
#pragma once

#ifdef __AVX512VBMI__
#include "kernels/unpack/lookups_x86.h"
#else
#include "kernels/unpack/lookups_gathered.h"
#endif

namespace packlane::kernels {

// NOLINTBEGIN(readability-redundant-parentheses): it sees some around reference parameters
/// Signed levels as codes with this zero point.
template <const auto& kLevels, int kZero>
inline constexpr NibbleTable kLevelCodes =
    make_table<uint8_t, 16>([](size_t i) { return kZero + kLevels[i]; });

template <const auto& kBook, int kZero>
inline constexpr NibbleTable kSignedLevelCodes = make_table<uint8_t, 16>(
    [](size_t i) { return i < 8 ? kZero + kBook.levels[i] : kZero - kBook.levels[i - 8]; });
// NOLINTEND(readability-redundant-parentheses)

/// A codebook whose flags are minus signs.
template <const auto& kBook, int kZero>
using SignedCodebook = FlaggedCodebook<kBook, kSignedLevelCodes<kBook, kZero>>;

/// The vectors of IQ1_S and IQ1_M in eighths, shifted up by one or, with the flag, down. The zero
/// point is 9.
inline constexpr NibbleTable kShiftedTernaryCodes = make_table<uint8_t, 16>(
    [](size_t i) { return 9 + 8 * codebooks::kIq1.levels[i % 8] + (i < 8 ? 1 : -1); });
using ShiftedTernaryCodebook = FlaggedCodebook<codebooks::kIq1, kShiftedTernaryCodes>;

PACKLANE_INLINE Words shorts_at(TileBlock block, size_t offset) {
  return load_shorts(block.at(offset));
}

/// 32 nibbles in 16 bytes, whose halves lie 16 apart.
template <class Block, class Codes>
PACKLANE_INLINE void look_up_split_nibbles(const NibbleTable& table, Block block, size_t offset,
                                           Codes (&codes)[kGroupVectors]) {
  PACKLANE_UNROLL
  for (size_t j = 0; j < kGroupVectors; ++j) {
    codes[j] = look_up_nibbles(table, block.word(offset + j % 4 * 4) >> (j / 4 * 4));
  }
}

/// The same for the levels of IQ4_NL and IQ4_XS, with a zero point of 128.
template <class Block, class Codes>
PACKLANE_INLINE void look_up_iq4_levels(Block block, size_t offset, Codes (&codes)[kGroupVectors]) {
#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)
  look_up_split_nibbles(kLevelCodes<codebooks::kIq4Levels, 128>, block, offset, codes);
#else
  // The other products take the zero point off again, which cancels in this spelling.
  look_up_split_nibbles(kLevelCodes<codebooks::kIq4Levels, 0>, block, offset, codes);
  PACKLANE_UNROLL
  for (Codes& four : codes) {
    four = four ^ 0x80808080U;
  }
#endif
}

/// Gives each byte of 7 sign bits the eighth, which makes the number of minus signs even.
PACKLANE_INLINE Words with_even_parity(Words sevens) {
  static constexpr NibbleTable kParities =
      make_table<uint8_t, 16>([](size_t bits) { return __builtin_parityl(bits) << 7; });
  return sevens | look_up_nibbles(kParities, sevens ^ (sevens >> 4));
}

/// 2 * m + 1, for the multiplier m of `bits` bits that starts at bit `first`.
PACKLANE_INLINE Floats odd_multiplier(Words value, size_t first, size_t bits) {
  const Words multiplier = (value >> first) & ((1U << bits) - 1);
  return to_floats((multiplier + multiplier) | 1U);
}

}  // namespace packlane::kernels
