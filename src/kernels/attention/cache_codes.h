// The vocabulary of quantized caches. The file of each CPU family gives:
//
//   splat_half(address)                an f16 in every lane
//   load_wide_words(address, stride)   8 words from each of the tiles that a wide vector spans
//   load_wide_signed_bytes(address)    a byte for each lane
//   look_up<kEntries>(table, indices)  the floats that the low bits of the indices pick. A table
//                                      of fewer than 16 entries repeats up to 16
#pragma once

#include "kernels/attention/attention_core.h"

#ifdef __aarch64__
#include "kernels/attention/cache_codes_arm.h"
#else
#include "kernels/attention/cache_codes_x86.h"
#endif

namespace packlane::kernels {

inline constexpr size_t kHalfBytes = 2;
inline constexpr size_t kWordBytes = 4;

/// 0, 1, 2 and so on.
PACKLANE_INLINE WideWords lane_numbers() {
  static constexpr uint32_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load<WideWords>(kNumbers);
}

PACKLANE_INLINE void store_half(uint8_t* address, float value) {
  uint16_t halves[kLanes];
  store_halves(halves, splat(value));
  store(address, halves[0]);
}

/// The tiles of keys that one wide vector spans, a key to a lane. Offsets are those within the
/// row-major bytes of one key.
struct KeyTiles {
  [[nodiscard]] PACKLANE_INLINE WideFloats halves(size_t offset) const {
    return load_wide_halves(bytes + offset * kTileRows, tile_bytes);
  }
  [[nodiscard]] PACKLANE_INLINE WideWords words(size_t offset) const {
    return load_wide_words(bytes + offset * kTileRows, tile_bytes);
  }

  const uint8_t* bytes;
  size_t tile_bytes;
};

}  // namespace packlane::kernels
