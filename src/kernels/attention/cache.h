// The keys or the values of one KV head, in any cache format. docs/kv-cache.md says what a
// quantized cache holds. A block is decoded once for all the query rows. The most used formats
// can also be read in place, which gives the same bits but takes a set of products for each.
#pragma once

#include "kernels/attention/cache_f16.h"
#include "kernels/attention/cache_scaled.h"
#include "kernels/attention/cache_turbo_quant.h"
#include "kernels/attention/packed_blocks.h"

namespace packlane::kernels {

class Cache {
 public:
  /// That of the first KV head.
  explicit Cache(const StoredCache& stored)
      : bytes_(const_cast<uint8_t*>(stored.bytes)),
        kind_(stored.kind),
        bits_(stored.bits),
        size_(stored.head_size),
        vector_bytes_(HalfCache::vector_bytes(size_)) {
    with_codec([this](const auto& codec) { vector_bytes_ = codec.vector_bytes(); });
  }

  [[nodiscard]] Cache of_head(size_t kv_head, size_t capacity) const {
    Cache head = *this;
    head.bytes_ += kv_head * capacity * vector_bytes_;
    return head;
  }

  [[nodiscard]] size_t head_size() const { return size_; }
  [[nodiscard]] bool is_quantized() const { return kind_ != CacheKind::kF16; }
  /// The floats of a decoded vector.
  [[nodiscard]] size_t decoded_size() const { return has_residual() ? 2 * size_ : size_; }

  /// Turns a query into one for decoded keys, in place.
  void to_cache_axes(float* query) const {
    if (is_quantized()) {
      rotation().apply(query);
    }
    if (has_residual()) {
      copy(query, query + size_);
      residual_rotation().apply(query + size_);
    }
  }

  /// Turns a sum of decoded values into a plain vector, in place.
  void from_cache_axes(float* sum) const {
    if (is_quantized()) {
      add_residual(sum);
      rotation().undo(sum);
    }
  }

  /// The anchor of the period that starts at `first_key`, whose anchor keys have been written.
  __attribute__((noinline)) void find_anchor(size_t first_key,
                                             float (&anchor)[kMaxHeadSize]) const {
    static_assert(turbo_quant::kAnchorKeys == kLanes);
    alignas(kCacheLine) float keys[kMaxHeadSize * kWideLanes];
    decode_quantized_keys({first_key, first_key + kLanes}, keys, kWideLanes);
    for (size_t i = 0; i < decoded_size(); ++i) {
      anchor[i] = sum_of_lanes(load<Floats>(keys + i * kWideLanes)) / kLanes;
    }
    add_residual(anchor);
  }

  /// The values of a latent cache, as floats [keys][padded head size].
  void decode_key_ends(Range keys, const HeadShape& shape, float* out) const {
    HalfCache::decode_key_ends(bytes_, keys, size_, shape.value_size, out, shape.padded_size);
  }

  /// `anchor` is null for a key that is stored as it is.
  void write_key(size_t position, const float* key, const float* anchor) const {
    if (!is_quantized()) {
      HalfCache::write_key(bytes_, position, key, size_);
      return;
    }
    uint8_t encoded[kMaxVectorBytes];
    encode(key, anchor, encoded);
    size_t scale_bytes = 0;
    size_t block_bytes = vector_bytes_;
    with_codec([&](const auto& codec) {
      scale_bytes = codec.scale_bytes();
      block_bytes = codec.block_bytes();
    });
    uint8_t* tile = bytes_ + position / kTileRows * kTileRows * vector_bytes_;
    const size_t lane = position % kTileRows;
    for (size_t block = 0; block < vector_bytes_; block += block_bytes) {
      interleave<kHalfBytes>(encoded, {block, block + scale_bytes}, tile, lane);
      interleave<kWordBytes>(encoded, {block + scale_bytes, block + block_bytes}, tile, lane);
    }
  }

  void write_value(size_t position, const float* value) const {
    if (!is_quantized()) {
      HalfCache::write_value(bytes_, position, value, size_);
      return;
    }
    // Another workgroup may be reading these bytes, so they get only their final values.
    uint8_t encoded[kMaxVectorBytes];
    encode(value, nullptr, encoded);
    for (size_t i = 0; i < vector_bytes_; i += kHalfBytes) {
      store(bytes_ + position * vector_bytes_ + i, load<uint16_t>(encoded + i));
    }
  }

  /// Calls `use` with the block from `first_key` on, if it can be read in place.
  template <bool kHoldsKeys, class Use>
  [[nodiscard]] PACKLANE_INLINE bool read_in_place(size_t first_key, const HeadShape& shape,
                                                   const Use& use) const {
    const auto use_codec = [&]<class Codec>(const Codec& codec) {
      use(PackedBlock<Codec, kHoldsKeys>(codec, bytes_, first_key, shape));
    };
    if (size_ % kWideLanes != 0) {
      return false;
    }
    if (kind_ == CacheKind::kF16) {
      use(HalfBlock<kHoldsKeys>(bytes_, first_key, shape));
    } else if (kind_ == CacheKind::kPolar && bits_ == 4) {
      use_codec(TurboQuantCodec<4>(size_, false));
    } else if (kind_ == CacheKind::kScaled && bits_ == 8) {
      use_codec(ScaledCodec<8>(size_));
    } else if (kind_ == CacheKind::kScaled) {
      use_codec(ScaledCodec<4>(size_));
    } else {
      return false;
    }
    return true;
  }

  /// Whole tiles that cover `keys`, to floats [decoded size][block keys].
  void decode_keys(Range keys, const HeadShape& shape, float* out) const {
    if (is_quantized()) {
      decode_quantized_keys(keys, out, shape.block_keys);
    } else {
      HalfCache::decode_keys(bytes_, keys, size_, out, shape.block_keys);
    }
  }

  /// To floats [keys][padded size], and up to 8 floats beyond.
  void decode_values(Range keys, const HeadShape& shape, float* out) const {
    if (is_quantized()) {
      decode_quantized_values(keys, out, shape.padded_size);
    } else {
      HalfCache::decode_values(bytes_, keys, size_, out, shape.padded_size);
    }
  }

 private:
  /// Q8_0 is the largest.
  static constexpr size_t kMaxVectorBytes = kMaxHeadSize / 32 * 34;
  /// How many vectors ahead of a decoder its bytes are fetched.
  static constexpr size_t kFetchAhead = 2 * kMaxBlockKeys;

  /// Calls `use` with the codec, if the cache is quantized.
  template <class Use>
  PACKLANE_INLINE void with_codec(const Use& use) const {
    if (kind_ == CacheKind::kScaled) {
      return bits_ == 8 ? use(ScaledCodec<8>(size_)) : use(ScaledCodec<4>(size_));
    }
    if (!is_quantized()) {
      return;
    }
    switch (has_residual() ? bits_ - 1 : bits_) {
      case 1:
        return use(TurboQuantCodec<1>(size_, true));
      case 2:
        return use(TurboQuantCodec<2>(size_, has_residual()));
      case 3:
        return use(TurboQuantCodec<3>(size_, has_residual()));
      case 4:
        return use(TurboQuantCodec<4>(size_, false));
      case 7:
        return use(TurboQuantCodec<7>(size_, true));
      default:
        return use(TurboQuantCodec<8>(size_, false));
    }
  }

  [[nodiscard]] bool has_residual() const { return kind_ == CacheKind::kPolarQjl; }
  [[nodiscard]] RandomRotation rotation() const { return {turbo_quant::Rotation::kVector, size_}; }
  [[nodiscard]] RandomRotation residual_rotation() const {
    return {turbo_quant::Rotation::kResidual, size_};
  }

  void copy(const float* vector, float* out) const {
    for (size_t i = 0; i < size_; i += kLanes) {
      store(out + i, load<Floats>(vector + i));
    }
  }

  /// Folds the second half of a decoded vector into the first.
  void add_residual(float* decoded) const {
    if (has_residual()) {
      residual_rotation().undo(decoded + size_);
      for (size_t i = 0; i < size_; i += kLanes) {
        store(decoded + i, load<Floats>(decoded + i) + load<Floats>(decoded + size_ + i));
      }
    }
  }

  __attribute__((noinline)) void encode(const float* vector, const float* anchor,
                                        uint8_t* out) const {
    alignas(kCacheLine) float rotated[kMaxHeadSize + kLanes];
    copy(vector, rotated);
    store(rotated + size_, Floats{});
    rotation().apply(rotated);
    for (size_t i = 0; i < size_ && anchor != nullptr; i += kLanes) {
      store(rotated + i, load<Floats>(rotated + i) - load<Floats>(anchor + i));
    }
    with_codec([&](const auto& codec) { codec.encode(rotated, out); });
  }

  /// Puts some of a key's bytes into its lane of a tile.
  template <size_t kUnit>
  static void interleave(const uint8_t* key, Range offsets, uint8_t* tile, size_t lane) {
    for (size_t offset = offsets.first; offset < offsets.last; offset += kUnit) {
      __builtin_memcpy(tile + offset * kTileRows + lane * kUnit, key + offset, kUnit);
    }
  }

  __attribute__((noinline)) void decode_quantized_keys(Range keys, float* out,
                                                       size_t stride) const {
    with_codec([=, bytes = bytes_, size = vector_bytes_](const auto codec) {
      for (size_t key = keys.first; key < keys.last; key += kWideLanes) {
        for (size_t line = 0; line < kWideLanes * size; line += kCacheLine) {
          __builtin_prefetch(bytes + (key + kFetchAhead) * size + line, 0, 2);
        }
        codec.decode_keys({bytes + key * size, kTileRows * size}, out + (key - keys.first), stride);
      }
    });
  }

  __attribute__((noinline)) void decode_quantized_values(Range keys, float* out,
                                                         size_t stride) const {
    with_codec([=, bytes = bytes_, size = vector_bytes_](const auto codec) {
      for (size_t key = keys.first; key < keys.last; ++key) {
        __builtin_prefetch(bytes + (key + kFetchAhead) * size, 0, 2);
        codec.decode_value(bytes + key * size, out + (key - keys.first) * stride);
      }
    });
  }

  uint8_t* bytes_;
  CacheKind kind_;
  size_t bits_;
  size_t size_;
  size_t vector_bytes_;
};

}  // namespace packlane::kernels
