// A field of TurboQuant codes: a stream of bits, lowest first, in whole words.
#pragma once

#include "encoding/turbo_quant_constants.h"
#include "kernels/attention/cache_codes.h"

namespace packlane::kernels {

template <size_t kBits>
class LloydMaxCodes {
 public:
  static constexpr size_t field_bytes(size_t size) {
    return divide_up(size * kBits, 32) * kWordBytes;
  }

  /// A binary search, from the top bit down.
  PACKLANE_INLINE static WideWords nearest(WideFloats values) {
    WideWords codes = bits_as<WideWords>(values > 0) & uint32_t{kCount / 2};
    PACKLANE_UNROLL
    for (uint32_t bit = kCount / 4; bit > 0; bit /= 2) {
      const WideWords higher = codes | bit;
      codes = select(values > look_up<kCount>(kTables.thresholds, higher), higher, codes);
    }
    return codes;
  }

  PACKLANE_INLINE static WideFloats levels(WideWords codes) {
    return look_up<kCount>(kTables.levels, codes);
  }

  static void pack(const uint32_t* codes, size_t size, uint8_t* field) {
    store(field + field_bytes(size) - kWordBytes, uint32_t{0});
    for (size_t first = 0; first < size; first += 8, field += kBits) {
      uint64_t stream = 0;
      PACKLANE_UNROLL
      for (size_t i = 0; i < 8; ++i) {
        stream |= uint64_t{codes[first + i]} << (i * kBits);
      }
      __builtin_memcpy(field, &stream, kBits);
    }
  }

  /// Element i of the keys, whose field is at `offset`, goes to out + i * stride.
  PACKLANE_INLINE static void decode_keys(KeyTiles keys, size_t offset, size_t size,
                                          WideFloats scales, float* out, size_t stride) {
    constexpr size_t kAtOnce = kBits <= 4 ? 8 : 4;
    for (size_t bit = 0; bit < size * kBits; bit += kAtOnce * kBits) {
      const size_t at = offset + bit / 32 * kWordBytes;
      const uint32_t skipped = kAtOnce * kBits == 32 ? 0 : bit % 32;
      WideWords codes = keys.words(at) >> skipped;
      if (32 % kBits != 0 && skipped + kAtOnce * kBits > 32) {
        codes |= keys.words(at + kWordBytes) << (32 - skipped);
      }
      PACKLANE_UNROLL
      for (size_t i = 0; i < kAtOnce; ++i, out += stride) {
        store(out, levels(codes >> (i * kBits)) * scales);
      }
    }
  }

  PACKLANE_INLINE static WideFloats value_levels(const uint8_t* field, size_t first) {
    return levels(codes_at<kWideLanes / 8>(field + first / 8 * kBits));
  }

  /// Writes whole wide vectors, and so up to 8 floats more than `size`.
  PACKLANE_INLINE static void decode_value(const uint8_t* field, size_t size, WideFloats scale,
                                           float* out) {
    size_t i = 0;
    for (; i + kWideLanes <= size; i += kWideLanes, field += kWideLanes / 8 * kBits) {
      store(out + i, levels(codes_at<kWideLanes / 8>(field)) * scale);
    }
    if (i < size) {
      store(out + i, levels(codes_at<1>(field)) * scale);
    }
  }

 private:
  static constexpr size_t kCount = size_t{1} << kBits;
  static constexpr size_t kTableSize = kCount < 16 ? 16 : kCount;

  struct alignas(kCacheLine) Tables {
    float levels[kTableSize];
    float thresholds[kTableSize];
  };

  static constexpr Tables kTables = [] {
    Tables tables = {};
    for (size_t i = 0; i < kTableSize; ++i) {
      const size_t code = i % kCount;
      tables.levels[i] = turbo_quant::level(kBits, code);
      tables.thresholds[i] = code == 0 ? 0 : turbo_quant::threshold(kBits, code);
    }
    return tables;
  }();

  /// `kOctets` times 8 codes, each in the low bits of its lane. Reads end with the last code. They
  /// may start up to 3 bytes early, where a field has the norms or another field before it.
  template <size_t kOctets>
  PACKLANE_INLINE static WideWords codes_at(const uint8_t* bytes) {
    const WideWords lanes = lane_numbers();
    if constexpr (kBits <= 4) {
      constexpr uint32_t kEarly = kWordBytes - kBits;
      const auto first = splat_word<WideWords>(bytes - kEarly);
      const auto last = splat_word<WideWords>(bytes - kEarly + (kOctets - 1) * kBits);
      return select(lanes < 8, first, last) >> (lanes % 8 * uint32_t{kBits} + 8 * kEarly);
    } else if constexpr (kBits == 8 && kOctets * 8 == kWideLanes) {
      return bits_as<WideWords>(load_wide_signed_bytes(bytes));
    } else {
      constexpr size_t kEarly = sizeof(uint64_t) - kBits;
      WideWords words = {};
      PACKLANE_UNROLL
      for (uint32_t quad = 0; quad < 2 * kOctets; ++quad) {
        const auto octet = load<uint64_t>(bytes - kEarly + quad / 2 * kBits);
        const auto codes = static_cast<uint32_t>(octet >> (8 * kEarly + quad % 2 * 4 * kBits));
        words = select(lanes / 4 == quad, WideWords{} + codes, words);
      }
      return words >> (lanes % 4 * uint32_t{kBits});
    }
  }
};

}  // namespace packlane::kernels
