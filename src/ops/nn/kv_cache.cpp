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

Tensor span_part(const Tensor& span, int64_t index) {
  return reshape(slice(span, 0, index, index + 1), {});
}

/// [kv_heads, context, n] with the valid rows of [rows, kv_heads, n] written at their positions.
Tensor appended(const Tensor& cache, const Tensor& fresh, const Tensor& span) {
  const int64_t rows = fresh.size(0);
  const Tensor position = span_part(span, 0);
  if (rows == 1) {
    return dynamic_update(cache, 1, position, cast(transpose(fresh, {1, 0, 2}), cache.dtype()));
  }
  // Padding may reach past the context. Then the window starts earlier, and keeps what it covers.
  const Tensor count = span_part(span, 1);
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

/// [positions, kv_heads, head_size]: what the keys at these positions are stored less.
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

WrittenCache write_values(const Tensor& cache, const Tensor& batch, const Tensor& span) {
  const Tensor fresh = fresh_vectors(cache, batch);
  if (is_quantized_cache(cache.spec())) {
    const CacheCodec codec(cache.spec());
    const Tensor bytes = vector_bytes(cache);
    const Tensor written = appended(bytes, codec.encode(fresh), span);
    return {from_row_bytes(written, cache.spec()), codec.decode(written)};
  }
  if (cache.spec().is_packed()) {
    fail("a cache of ", to_string(cache.spec()), " needs a tuned kernel");
  }
  const Tensor written = appended(cache, fresh, span);
  return {written, written};
}

WrittenCache write_keys(const Tensor& cache, const Tensor& batch, const Tensor& span) {
  if (!is_quantized_cache(cache.spec())) {
    return write_values(cache, batch, span);
  }
  const CacheCodec codec(cache.spec());
  const Tensor fresh = fresh_vectors(cache, batch);
  const Tensor positions = iota(fresh.size(0)) + span_part(span, 0);
  Tensor bytes = vector_bytes(cache);
  if (fresh.size(0) > 1) {
    // The batch may hold the anchor keys of its own later rows.
    bytes = appended(bytes, codec.encode(fresh), span);
  }
  const Tensor anchors = anchors_of(bytes, codec);
  bytes = appended(bytes, codec.encode(fresh - offsets_at(anchors, positions)), span);
  const Tensor offsets = transpose(offsets_at(anchors, iota(cache.size(1))), {1, 0, 2});
  return {from_row_bytes(bytes, cache.spec()), codec.decode(bytes) + offsets};
}

}  // namespace packlane
