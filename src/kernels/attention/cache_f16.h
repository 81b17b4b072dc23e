// An F16 KV cache. Every function takes the cache of one KV head, [context, head size].
//
// Values are row-major. Keys are in the kernel-feed order, 8 positions to a tile, so that a vector
// holds one element of several keys and a score needs no sum across lanes.
#pragma once

#include "kernels/attention/attention_core.h"

namespace packlane::kernels {

struct HalfCache {
  static constexpr size_t kBytes = 2;

  static constexpr size_t vector_bytes(size_t size) { return size * kBytes; }

  static void write_key(uint8_t* cache, size_t position, const float* key, size_t size) {
    uint8_t* lane =
        cache + (position / kTileRows * kTileRows * size + position % kTileRows) * kBytes;
    for (size_t i = 0; i < size; i += kLanes) {
      uint16_t halves[kLanes];
      store_halves(halves, load<Floats>(key + i));
      PACKLANE_UNROLL
      for (size_t j = 0; j < kLanes; ++j) {
        store(lane + (i + j) * kTileRows * kBytes, halves[j]);
      }
    }
  }

  static void write_value(uint8_t* cache, size_t position, const float* value, size_t size) {
    for (size_t i = 0; i < size; i += kLanes) {
      store_halves(cache + (position * size + i) * kBytes, load<Floats>(value + i));
    }
  }

  /// Whole tiles that cover `keys`, to floats [size][stride].
  static void decode_keys(const uint8_t* cache, Range keys, size_t size, float* out,
                          size_t stride) {
    const uint8_t* next = cache + keys.first * vector_bytes(size);
    for (size_t key = 0; key < keys.last - keys.first; key += kTileRows) {
      for (size_t i = 0; i < size; ++i, next += kTileRows * kBytes) {
        store(out + i * stride + key, load_halves(next));
      }
    }
  }

  /// The last `count` elements of each key, to floats [keys][stride].
  static void decode_key_ends(const uint8_t* cache, Range keys, size_t size, size_t count,
                              float* out, size_t stride) {
    for (size_t key = keys.first; key < keys.last; key += kTileRows, out += kTileRows * stride) {
      const uint8_t* tile = cache + key * vector_bytes(size) + (size - count) * kTileRows * kBytes;
      for (size_t i = 0; i < count; i += kLanes) {
        Floats square[kLanes];
        PACKLANE_UNROLL
        for (size_t element = 0; element < kLanes; ++element) {
          square[element] = load_halves(tile + (i + element) * kTileRows * kBytes);
        }
        transpose(square);
        PACKLANE_UNROLL
        for (size_t row = 0; row < kTileRows; ++row) {
          store(out + row * stride + i, square[row]);
        }
      }
    }
  }

  /// To floats [keys][stride].
  static void decode_values(const uint8_t* cache, Range keys, size_t size, float* out,
                            size_t stride) {
    for (size_t key = keys.first; key < keys.last; ++key, out += stride) {
      for (size_t i = 0; i < size; i += kLanes) {
        store(out + i, load_halves(cache + (key * size + i) * kBytes));
      }
    }
  }
};

/// A block of the cache read where it lies, which pays for a few rows. Their time goes to memory,
/// so the next block is fetched at the pace at which this one is used.
template <bool kHoldsKeys>
class HalfBlock {
 public:
  static constexpr size_t kStepsAtOnce = 1;

  HalfBlock(const uint8_t* cache, size_t first_key, const HeadShape& shape)
      : vector_bytes_(HalfCache::vector_bytes(kHoldsKeys ? shape.key_size : shape.value_size)),
        bytes_(cache + first_key * vector_bytes_),
        ahead_(bytes_ + shape.block_keys * vector_bytes_) {}

  PACKLANE_INLINE WideFloats at(size_t step, size_t /*step_of_run*/, size_t column) const {
    if constexpr (kHoldsKeys) {
      return load_wide_halves(
          bytes_ + column * vector_bytes_ + step * kTileRows * HalfCache::kBytes,
          kTileRows * vector_bytes_);
    } else {
      return load_wide_halves(bytes_ + step * vector_bytes_ + column * HalfCache::kBytes);
    }
  }

  PACKLANE_INLINE void fetch_ahead(size_t vectors) {
    const size_t bytes = vectors * kWideLanes * HalfCache::kBytes;
    for (size_t line = 0; line < bytes; line += kCacheLine) {
      __builtin_prefetch(ahead_ + line, 0, 2);
    }
    ahead_ += bytes;
  }

 private:
  size_t vector_bytes_;
  const uint8_t* bytes_;
  const uint8_t* ahead_;
};

}  // namespace packlane::kernels
