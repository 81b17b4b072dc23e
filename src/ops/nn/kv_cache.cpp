#include "ops/nn/kv_cache.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "base/arithmetic.h"
#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/random_rotation.h"
#include "tensor/storage.h"
#include "tensor/turbo_quant.h"

namespace packlane {
namespace {

constexpr int kAnchorPeriod = turbo_quant::kAnchorPeriod;
constexpr int kAnchorKeys = turbo_quant::kAnchorKeys;

constexpr std::array<std::string_view, 11> kCacheTypes = {
    "f16",    "q8_0",       "q4_0",       "turbo2",     "turbo3",    "turbo4",
    "turbo8", "turbo2_qjl", "turbo3_qjl", "turbo4_qjl", "turbo8_qjl"};

TensorEncoding cache_encoding(std::string_view type, int64_t head_size) {
  constexpr std::string_view kTurbo = "turbo";
  if (!type.starts_with(kTurbo)) {
    return find_encoding(type);
  }
  const int bits = type[kTurbo.size()] - '0';
  return type.ends_with("_qjl") ? TensorEncoding::turbo_quant_polar_qjl(bits, head_size)
                                : TensorEncoding::turbo_quant_polar(bits, head_size);
}

/// x modulo the capacity, for an x that is not negative.
Tensor wrapped(const Tensor& x, int64_t capacity) {
  return x - x / static_cast<int>(capacity) * static_cast<int>(capacity);
}

/// [kv_heads, capacity, n] with the valid rows of [rows, kv_heads, n] written at their positions.
Tensor appended(const Tensor& cache, const Tensor& fresh, const Batch& batch, bool is_ring) {
  const int64_t rows = fresh.size(0);
  const Tensor position = is_ring ? wrapped(batch.position(), cache.size(1)) : batch.position();
  if (rows == 1) {
    return dynamic_update(cache, 1, position, cast(transpose(fresh, {1, 0, 2}), cache.dtype()));
  }
  const Tensor count = batch.count();
  if (is_ring) {
    // The batch may wrap around the end, so each place of the ring looks for its row.
    const int64_t capacity = cache.size(1);
    const Tensor sources =
        wrapped(iota(capacity) + static_cast<int>(capacity) - position, capacity);
    const Tensor moved = cast(transpose(gather(fresh, sources), {1, 0, 2}), cache.dtype());
    return select(reshape(less(sources, count), {1, capacity, 1}), moved, cache);
  }
  // Padding may reach past the context. Then the window starts earlier, and keeps what it covers.
  const Tensor start = minimum(position, static_cast<int>(cache.size(1) - rows));
  const Tensor sources = iota(rows) - (position - start);
  const Tensor is_written = greater_equal(sources, 0);
  const Tensor is_fresh = reshape(is_written & less(sources, count), {1, rows, 1});
  const Tensor moved = cast(transpose(gather(fresh, sources), {1, 0, 2}), cache.dtype());
  return dynamic_update(cache, 1, start,
                        select(is_fresh, moved, dynamic_slice(cache, 1, start, rows)));
}

/// Converts the last axis between a quantized cache's vectors and their bytes.
class CacheCodec {
 public:
  explicit CacheCodec(const TensorSpec& cache)
      : encoding_(cache.stored_encoding()), format_(find_format(encoding_)) {
    if (!format_.encode) {
      fail("a cache cannot be ", format_.name, ", which has no encoder");
    }
  }

  [[nodiscard]] Tensor encode(const Tensor& vectors) const {
    const Tensor blocks = reshape(vectors, {-1, encoding_.block_elements()});
    const Tensor bytes =
        turbo_quant::is_turbo_quant(encoding_)
            ? turbo_quant::encode_rotated(blocks, encoding_, turbo_quant::Fit::kSearch)
            : format_.encode(blocks);
    return reshape(bytes, {vectors.size(0), vectors.size(1), -1});
  }

  [[nodiscard]] Tensor decode(const Tensor& bytes) const {
    const Blocks blocks = {reshape(bytes, {-1, encoding_.block_bytes()}), encoding_};
    const Tensor values = turbo_quant::is_turbo_quant(encoding_)
                              ? turbo_quant::decode_rotated(blocks)
                              : format_.decode(blocks);
    return reshape(values, {bytes.size(0), bytes.size(1), -1});
  }

 private:
  TensorEncoding encoding_;
  const Format& format_;
};

/// i8 [kv_heads, context, bytes of a vector]
Tensor vector_bytes(const Tensor& cache) {
  return reshape(row_bytes(cache), {cache.size(0), cache.size(1), -1});
}

/// [rows, kv_heads, head_size]
Tensor fresh_vectors(const Tensor& cache, const Tensor& batch) {
  return to_cache_axes(reshape(batch, {-1, cache.size(0), cache.size(2)}), cache.spec());
}

/// [periods + 1, kv_heads, head_size]: the anchor of each period, and last a row of zeros.
Tensor anchors_of(const Tensor& bytes, const CacheCodec& codec) {
  const int64_t heads = bytes.size(0);
  const int64_t periods = divide_up(bytes.size(1), kAnchorPeriod);
  const Tensor starts = unsqueeze(iota(periods) * kAnchorPeriod, 1);
  const Tensor positions = reshape(starts + iota(kAnchorKeys), {-1});
  const Tensor keys = codec.decode(gather(transpose(bytes, {1, 0, 2}), positions));
  const Tensor means = reduce_mean(reshape(keys, {periods, kAnchorKeys, heads, -1}), {1});
  return pad(means, {0, 0, 0}, {1, 0, 0});
}

/// [positions, kv_heads, head_size]: the offset that is subtracted from the keys at these places
/// before quantizing.
Tensor offsets_at(const Tensor& anchors, const Tensor& positions) {
  const Tensor periods = positions / kAnchorPeriod;
  const Tensor is_anchor = less(positions & (kAnchorPeriod - 1), kAnchorKeys);
  return gather(anchors, select(is_anchor, static_cast<int>(anchors.size(0) - 1), periods));
}

}  // namespace

TensorSpec kv_cache_spec(std::string_view type, const Shape& shape) {
  std::string name(type);
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  if (std::ranges::count(kCacheTypes, name) == 0) {
    fail("unknown cache type ", in_quotes(type), "; the known ones are ", join(kCacheTypes));
  }
  return within(text("cache type ", name), [&] {
    const TensorEncoding encoding = cache_encoding(name, shape[2]);
    if (encoding.is_dense()) {
      return TensorSpec{shape, DType::kF16}.with_tensor_encoding(encoding);
    }
    if (!encoding.divides_rows(shape) || std::cmp_greater(shape[2], turbo_quant::kMaxVectorSize)) {
      fail("heads must hold a multiple of ", encoding.block_elements(), " values up to ",
           turbo_quant::kMaxVectorSize, ", not ", shape[2]);
    }
    return TensorSpec{shape}.with_tensor_encoding(encoding);
  });
}

bool is_quantized_cache(const TensorSpec& cache) {
  return !cache.stored_encoding().is_dense();
}

Tensor to_cache_axes(const Tensor& x, const TensorSpec& cache) {
  return is_quantized_cache(cache) ? turbo_quant::rotate(x) : x;
}

Tensor from_cache_axes(const Tensor& x, const TensorSpec& cache) {
  return is_quantized_cache(cache) ? turbo_quant::rotate_back(x) : x;
}

Tensor encode_vectors(const Tensor& vectors, const TensorSpec& cache) {
  return is_quantized_cache(cache) ? CacheCodec(cache).encode(unsqueeze(vectors, 1))
                                   : cast(vectors, cache.dtype);
}

Tensor write_values(const Tensor& cache, const Tensor& values, const Batch& batch, bool is_ring) {
  const Tensor fresh = fresh_vectors(cache, values);
  if (is_quantized_cache(cache.spec())) {
    const Tensor bytes = vector_bytes(cache);
    const Tensor encoded = CacheCodec(cache.spec()).encode(fresh);
    return from_row_bytes(appended(bytes, encoded, batch, is_ring), cache.spec());
  }
  if (cache.spec().is_packed()) {
    fail("a cache of ", to_string(cache.spec()), " needs a tuned kernel");
  }
  return appended(cache, fresh, batch, is_ring);
}

Tensor write_keys(const Tensor& cache, const Tensor& keys, const Batch& batch, bool is_ring) {
  if (!is_quantized_cache(cache.spec())) {
    return write_values(cache, keys, batch, is_ring);
  }
  const CacheCodec codec(cache.spec());
  const Tensor fresh = fresh_vectors(cache, keys);
  const Tensor places = is_ring ? wrapped(batch.positions(), cache.size(1)) : batch.positions();
  Tensor bytes = vector_bytes(cache);
  if (fresh.size(0) > 1) {
    // The batch may hold the anchor keys of its own later rows.
    bytes = appended(bytes, codec.encode(fresh), batch, is_ring);
  }
  const Tensor encoded = codec.encode(fresh - offsets_at(anchors_of(bytes, codec), places));
  return from_row_bytes(appended(bytes, encoded, batch, is_ring), cache.spec());
}

Tensor read_values(const Tensor& cache) {
  return is_quantized_cache(cache.spec()) ? CacheCodec(cache.spec()).decode(vector_bytes(cache))
                                          : cache;
}

Tensor read_keys(const Tensor& cache) {
  if (!is_quantized_cache(cache.spec())) {
    return cache;
  }
  const CacheCodec codec(cache.spec());
  const Tensor bytes = vector_bytes(cache);
  const Tensor anchors = anchors_of(bytes, codec);
  const Tensor offsets = transpose(offsets_at(anchors, iota(cache.size(1))), {1, 0, 2});
  return codec.decode(bytes) + offsets;
}

int64_t least_ring_capacity(bool has_quantized_keys, int64_t window, int64_t rows) {
  // The oldest key of a window may need an anchor from the start of its period.
  return window - 1 + rows + (has_quantized_keys ? kAnchorPeriod - 1 : 0);
}

Tensor ring_positions(int64_t capacity, const Tensor& last) {
  const Tensor places = iota(capacity);
  return last - wrapped(last + static_cast<int>(capacity) - places, capacity);
}

}  // namespace packlane
