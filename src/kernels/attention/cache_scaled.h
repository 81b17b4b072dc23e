// Q8_0 and Q4_0 as cache formats: blocks of an f16 scale and 32 codes.
#pragma once

#include "kernels/attention/cache_codes.h"

namespace packlane::kernels {

template <size_t kBits>
class ScaledCodec {
 public:
  explicit ScaledCodec(size_t size) : size_(size) {}

  static constexpr size_t scale_bytes() { return kHalfBytes; }
  static constexpr size_t block_bytes() { return kHalfBytes + kCodeBytes; }
  [[nodiscard]] size_t vector_bytes() const { return size_ / kBlock * block_bytes(); }

  void encode(const float* vector, uint8_t* bytes) const {
    for (size_t first = 0; first < size_; first += kBlock, bytes += block_bytes()) {
      const float scale = scale_for(vector + first);
      store_half(bytes, scale);
      int32_t codes[kBlock];
      for (size_t i = 0; i < kBlock; i += kLanes) {
        const Floats steps = load<Floats>(vector + first + i) / (scale == 0 ? 1 : scale);
        store(codes + i, round_to_ints(kBits == 8 ? steps : minimum(splat(7), steps) + 8));
      }
      for (size_t i = 0; i < kCodeBytes; ++i) {
        bytes[kHalfBytes + i] = kBits == 8 ? codes[i] : (codes[i] & 15) | codes[i + 16] << 4;
      }
    }
  }

  /// Element 8 * octet + i of the keys.
  [[nodiscard]] PACKLANE_INLINE WideFloats key_element(KeyTiles keys, size_t octet,
                                                       size_t i) const {
    const size_t block = octet / 4 * block_bytes();
    WideWords words = keys.words(block + kHalfBytes + octet * 8 % kCodeBytes + i / 4 * kWordBytes);
    if constexpr (kBits == 4) {
      // With its top bit flipped, a nibble is a signed number.
      words = (words >> static_cast<uint32_t>(octet / 2 % 2 * 4)) ^ 0x08080808U;
    }
    const WideInts codes = bits_as<WideInts>(words << (32 - kBits - i % 4 * 8)) >> (32 - kBits);
    return to_floats(codes) * keys.halves(block);
  }

  /// Element i of the keys goes to out + i * stride.
  PACKLANE_INLINE void decode_keys(KeyTiles keys, float* out, size_t stride) const {
    for (size_t octet = 0; octet < size_ / 8; ++octet) {
      WideFloats elements[8];
      PACKLANE_UNROLL
      for (size_t i = 0; i < 8; ++i) {
        elements[i] = key_element(keys, octet, i);
      }
      PACKLANE_UNROLL
      for (size_t i = 0; i < 8; ++i, out += stride) {
        store(out, elements[i]);
      }
    }
  }

  [[nodiscard]] PACKLANE_INLINE WideFloats value_elements(const uint8_t* bytes,
                                                          size_t first) const {
    const uint8_t* block = bytes + first / kBlock * block_bytes();
    WideInts codes = load_wide_signed_bytes(block + kHalfBytes + first % kCodeBytes);
    if constexpr (kBits == 4) {
      codes = ((codes >> (WideInts{} + static_cast<int32_t>(first / kCodeBytes % 2 * 4))) & 15) - 8;
    }
    return to_floats(codes) * splat_half(block);
  }

  PACKLANE_INLINE void decode_value(const uint8_t* bytes, float* out) const {
    for (size_t first = 0; first < size_; first += kWideLanes) {
      store(out + first, value_elements(bytes, first));
    }
  }

 private:
  static constexpr size_t kBlock = 32;
  static constexpr size_t kCodeBytes = kBlock * kBits / 8;

  static float scale_for(const float* block) {
    auto highest = load<Floats>(block);
    Floats lowest = highest;
    for (size_t i = kLanes; i < kBlock; i += kLanes) {
      highest = maximum(highest, load<Floats>(block + i));
      lowest = minimum(lowest, load<Floats>(block + i));
    }
    const float above = maximum_of_lanes(highest);
    const float below = maximum_of_lanes(-lowest);
    if constexpr (kBits == 8) {
      return (below > above ? below : above) / 127;
    } else {
      return (below > above ? -below : above) / -8;
    }
  }

  size_t size_;
};

}  // namespace packlane::kernels
