// One token times a packed weight. Bound by memory, so the weight is one forward stream.
#pragma once

#include "kernels/activations.h"
#include "kernels/unpack.h"

namespace packlane::kernels {

inline constexpr size_t kCacheLine = 64;
inline constexpr size_t kPrefetchBytes = 2048;

template <class Group>
PACKLANE_INLINE Floats add_group(Floats totals, const Group& weights, const ByteActivations& x) {
  PACKLANE_UNROLL
  for (size_t part = 0; part < Group::kParts; ++part) {
    Ints dots = {};
    Shorts pairs = {};
    PACKLANE_UNROLL
    for (size_t step = 0; step < Group::kPartVectors; ++step) {
      const size_t j = part * Group::kPartVectors + step;
      const Words codes = splat_word(x.codes + 4 * j);
      pairs += Group::kSigned ? dot_signed_byte_pairs(weights.codes[j], codes)
                              : dot_byte_pairs(weights.codes[j], codes);
      if ((step + 1) % Group::run_vectors() == 0) {
        dots += sum_short_pairs(pairs);
        pairs = Shorts{};
      }
    }
    totals = add_part<Group>(totals, dots, weights.scale, weights.offset, x.factors, part);
  }
  return totals;
}

template <class Format>
void packed_matvec(const uint8_t* weight, const ByteActivations* activations, size_t columns,
                   const Output& output, Range rows) {
  constexpr size_t kGroups = Format::kBlockElements / kGroupSize;
  constexpr size_t kTileBlockBytes = Format::kBlockBytes * kTileRows;
  constexpr size_t kGroupBytes = kTileBlockBytes / kGroups;
  const size_t blocks = columns / Format::kBlockElements;
  weight += rows.first / kTileRows * blocks * kTileBlockBytes;
  for (size_t row = rows.first; row < rows.last; row += kTileRows) {
    const ByteActivations* x = activations;
    Floats totals = {};
    for (size_t block = 0; block < blocks; ++block, weight += kTileBlockBytes) {
      PACKLANE_UNROLL
      for (size_t group = 0; group < kGroups; ++group) {
        PACKLANE_UNROLL
        for (size_t line = 0; line < kGroupBytes; line += kCacheLine) {
          __builtin_prefetch(weight + kPrefetchBytes + group * kGroupBytes + line);
        }
        totals = add_group(totals, Format::unpack(TileBlock(weight), group), *x++);
        keep_in_register(totals);
      }
    }
    output.write(0, row, totals);
  }
}

}  // namespace packlane::kernels
