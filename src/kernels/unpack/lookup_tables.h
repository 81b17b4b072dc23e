// The operands of the look-ups in kernels/unpack/lookups.h.
#pragma once

#include "codebooks/ggml.h"
#include "kernels/common.h"
#include "kernels/unpack/unpack.h"

namespace packlane::kernels {

template <class T, size_t kSize>
struct Table {
  alignas(smaller(kCacheLine, kSize)) T items[kSize];
};

/// Item i is `item(i)`.
template <class T, size_t kSize, class Function>
constexpr Table<T, kSize> make_table(const Function& item) {
  Table<T, kSize> table = {};
  for (size_t i = 0; i < kSize; ++i) {
    table.items[i] = static_cast<T>(item(i));
  }
  return table;
}

using NibbleTable = Table<uint8_t, 16>;

/// 16 bits of each lane.
using HalfWords = uint16_t __attribute__((vector_size(2 * kLanes)));

inline constexpr uint32_t kEachByte = 0x01010101U;

/// Four indices into a codebook for each row, one in each byte.
struct Indices {
  Words low_bytes;
  Words high_bits;
};

// NOLINTBEGIN(readability-redundant-parentheses): it sees some around reference parameters
/// A codebook whose elements each meet one flag bit, such as a sign. An element's code is item
/// `level number + 8 * flag` of the table.
template <const auto& kCodebook, const NibbleTable& kCodeTable>
struct FlaggedCodebook {
  static constexpr const auto& kBook = kCodebook;
  static constexpr const NibbleTable& kCodes = kCodeTable;
  static constexpr size_t kEntries = std::remove_cvref_t<decltype(kCodebook)>::kEntries;
  static constexpr size_t kElements = std::remove_cvref_t<decltype(kCodebook)>::kElements;
  static constexpr size_t kLevelBits = std::remove_cvref_t<decltype(kCodebook)>::kLevelBits;
};
// NOLINTEND(readability-redundant-parentheses)

/// The level number that a nibble stands for, where there are three. Its flag is its parity. For
/// each level and each bit, two of the level's nibbles differ in that bit alone, so a flag can flip
/// a nibble from whichever bit it is in.
inline constexpr uint8_t kNibbleLevels[] = {0, 0, 0, 1, 0, 1, 2, 1, 0, 2, 1, 1, 2, 2, 2, 0};

/// The nibble of an element without its flag, which will come in `bit`.
constexpr uint32_t unflagged_nibble(uint32_t level, size_t bit) {
  uint32_t nibble = 0;
  while (__builtin_parity(nibble) != 0 || kNibbleLevels[nibble] != level ||
         kNibbleLevels[nibble ^ (1U << bit)] != level) {
    ++nibble;
  }
  return nibble;
}

template <class Book>
inline constexpr NibbleTable kCodesByNibble = make_table<uint8_t, 16>([](size_t nibble) {
  return Book::kCodes.items[kNibbleLevels[nibble] + 8 * __builtin_parityl(nibble)];
});

/// Each entry as a word. Of 4 elements, byte i is the level number of element i. Of 8, byte i has
/// the nibble of element i in its low half, and that of element i + 4 in its high half.
template <class Book>
inline constexpr auto kEntryWords = make_table<uint32_t, Book::kEntries>([](size_t entry) {
  uint32_t word = 0;
  for (size_t i = 0; i < Book::kElements; ++i) {
    const uint32_t level =
        (Book::kBook.entries[entry] >> (i * Book::kLevelBits)) % (1U << Book::kLevelBits);
    word |= (Book::kElements == 8 ? unflagged_nibble(level, i % 4) : level)
            << (i % 4 * 8 + i / 4 * 4);
  }
  return word;
});

/// Byte `index` of each lane, in the bytes of the lane that `targets` has a 1 in. The others are
/// zero.
PACKLANE_INLINE Words copy_byte(Words value, size_t index, uint32_t targets) {
  const Words sources = (Words{0, 4, 8, 12, 0, 4, 8, 12} + static_cast<uint32_t>(index)) * targets;
  return shuffle_bytes(value, sources | ((kEachByte - targets) << 7));
}

}  // namespace packlane::kernels
