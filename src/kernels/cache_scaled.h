// Q8_0 and Q4_0 as cache formats: blocks of an f16 scale and 32 codes.
#pragma once

#include "kernels/cache_codes.h"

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

  /// Element i of the keys goes to out + i * stride.
  PACKLANE_INLINE void decode_keys(KeyTiles keys, float* out, size_t stride) const {
    for (size_t at = 0; at < vector_bytes(); at += block_bytes(), out += kBlock * stride) {
      const WideFloats scales = keys.halves(at);
      for (size_t first = 0; first < kCodeBytes; first += kWordBytes) {
        // Without its top bit, a nibble is a signed number.
        const WideWords words =
            keys.words(at + kHalfBytes + first) ^ (kBits == 8 ? 0 : 0x88888888U);
        PACKLANE_UNROLL
        for (size_t bit = 0; bit < 32; bit += kBits) {
          const WideInts codes = bits_as<WideInts>(words << (32 - kBits - bit)) >> (32 - kBits);
          const size_t element = first + bit / 8 + (bit % 8 == 0 ? 0 : kCodeBytes);
          store(out + element * stride, to_floats(codes) * scales);
        }
      }
    }
  }

  PACKLANE_INLINE void decode_value(const uint8_t* bytes, float* out) const {
    for (size_t first = 0; first < size_; first += kBlock, bytes += block_bytes()) {
      const WideFloats scale = splat_half(bytes);
      PACKLANE_UNROLL
      for (size_t i = 0; i < kCodeBytes; i += kWideLanes) {
        const WideInts codes = load_wide_signed_bytes(bytes + kHalfBytes + i);
        if constexpr (kBits == 8) {
          store(out + first + i, to_floats(codes) * scale);
        } else {
          store(out + first + i, to_floats((codes & 15) - 8) * scale);
          store(out + first + i + kCodeBytes, to_floats((codes ^ -128) >> 4) * scale);
        }
      }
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
