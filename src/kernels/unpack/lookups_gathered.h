// The look-ups of kernels/unpack/lookups.h for CPUs without wide byte permutes: AVX2 and NEON. The
// file of each gives `gather_entries<Book>(indices, byte)`: the `kEntryNibbles` that one index
// picks.
#pragma once

#ifdef __aarch64__
#include "kernels/unpack/lookups_arm.h"
#else
#include "kernels/unpack/lookups_x86.h"
#endif

namespace packlane::kernels {

PACKLANE_INLINE Words spread_fields(Words value, size_t first, size_t bits) {
  if (bits == 1 && first % 4 == 0) {
    return bits_to_masks(value, first) & kEachByte;
  }
  const uint32_t one = (1U << bits) - 1;
  const uint32_t two = (1U << (2 * bits)) - 1;
  const Words four = value >> first;
  const Words pairs = (four & two) | ((four << (16 - 2 * bits)) & (two << 16));
  return (pairs & (one * 0x00010001U)) | ((pairs << (8 - bits)) & (one * 0x01000100U));
}

/// The 8 bits of one byte, each at the top of the nibble that its element has in `kEntryNibbles`.
PACKLANE_INLINE Words flags_in_nibbles(Words flags, size_t byte) {
  using UnsignedShorts = VectorOf<uint16_t>;
  // Each 16 bits take four of the flags, and one multiplication shifts them to both their bytes.
  const Words four = copy_byte(flags, byte, 0x00010001U) & 0x00cc0033U;
  const auto factors = bits_as<UnsignedShorts>(Words{} + 0x01020408U);
  return bits_as<Words>(bits_as<UnsignedShorts>(four) * factors) & 0x88888888U;
}

template <class Book, class IndicesAt, class FlagsAt>
PACKLANE_INLINE void look_up_group(const IndicesAt& indices_at, const FlagsAt& flags_at,
                                   size_t index, Words (&codes)[kGroupVectors]) {
  PACKLANE_UNROLL
  for (size_t eight = 0; eight < 4; ++eight) {
    Words nibbles = flags_in_nibbles(flags_at(index), eight);
    if constexpr (Book::kElements == 8) {
      nibbles |= gather_entries<Book>(indices_at(index), eight);
    } else {
      const Indices indices = indices_at(2 * index + eight / 2);
      nibbles |= gather_entries<Book>(indices, eight % 2 * 2) |
                 (gather_entries<Book>(indices, eight % 2 * 2 + 1) << 4);
    }
    codes[2 * eight] = look_up_nibbles(Book::kCodes, nibbles);
    codes[2 * eight + 1] = look_up_nibbles(Book::kCodes, nibbles >> 4);
  }
}

}  // namespace packlane::kernels
