// The look-ups of kernels/unpack/lookups.h for CPUs without wide byte permutes: AVX2 and NEON. The
// file of each gives a Gatherer<Format>, whose `gather(n, entries)` are the `kEntryWords` that the
// indices 4n to 4n + 3 pick.
#pragma once

#ifdef __aarch64__
#include "kernels/unpack/lookups_arm.h"
#else
#include "kernels/unpack/lookups_x86.h"
#endif

namespace packlane::kernels {

PACKLANE_INLINE Words spread_fields(Words value, size_t first, size_t bits) {
  if (bits == 1 && first % 4 == 0) {
    return bits_to_bytes(value, first, 1);
  }
  const uint32_t one = (1U << bits) - 1;
  const uint32_t two = (1U << (2 * bits)) - 1;
  const Words four = value >> first;
  const Words pairs = (four & two) | ((four << (16 - 2 * bits)) & (two << 16));
  return (pairs & (one * 0x00010001U)) | ((pairs << (8 - bits)) & (one * 0x01000100U));
}

template <class Format>
struct CodebookBlock : Gatherer<Format> {
  using Gatherer<Format>::Gatherer;

  template <class FlagsAt>
  PACKLANE_INLINE void look_up_group(const FlagsAt& flags_at, size_t index,
                                     Words (&codes)[kGroupVectors]) const {
    using Book = typename Format::Book;
    const Words flags = flags_at(index);
    Words entries[4];
    if constexpr (Book::kElements == 8) {
      this->gather(index, entries);
      PACKLANE_UNROLL
      for (size_t i = 0; i < 4; ++i) {
        const Words nibbles = entries[i] ^ (copy_byte(flags, i, kEachByte) & 0x88442211U);
        codes[2 * i] = look_up_nibbles(kCodesByNibble<Book>, nibbles);
        codes[2 * i + 1] = look_up_nibbles(kCodesByNibble<Book>, nibbles >> 4);
      }
    } else {
      PACKLANE_UNROLL
      for (size_t j = 0; j < kGroupVectors; ++j) {
        if (j % 4 == 0) {
          this->gather(2 * index + j / 4, entries);
        }
        codes[j] = look_up_bytes(Book::kCodes, entries[j % 4] | bits_to_bytes(flags, 4 * j, 8));
      }
    }
  }
};

}  // namespace packlane::kernels
