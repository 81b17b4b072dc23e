// The calling convention of the tuned kernels: what the emitter and the kernels must agree on.
//
// Every entry point is a C function that does the share `group` of `groups` of its job. A `span`
// points at {position, count}: rows from `count` on are padding, and are neither read nor written.
// A null span means that every row counts.
#pragma once

#include <cstddef>
#include <cstdint>

namespace packlane::kernels {

/// Rows whose blocks are interleaved in the kernel-feed order, one to a vector lane.
inline constexpr size_t kTileRows = 8;
/// Activations that share one scale.
inline constexpr size_t kGroupSize = 32;
/// Tokens that the matmul takes at once.
inline constexpr size_t kQuadTokens = 4;
/// The attention kernel takes heads of a multiple of the first, up to the second.
inline constexpr size_t kHeadSizeStep = 8;
inline constexpr size_t kMaxHeadSize = 256;
/// It takes caches whose positions are a multiple of this.
inline constexpr size_t kContextStep = 16;

/// What a product, scaled and with its bias, becomes. The gates and kAdd read the matching element
/// of `other`. GELU is the tanh approximation.
enum class Combine : uint8_t { kNone, kAdd, kSiluGate, kGeluGate, kGelu };

/// How a job is cut. Tapered shares shrink from the first to the last, so that workers who take
/// them in turn finish together even at different speeds.
enum class Shares : uint8_t { kEven, kTapered };

/// Which two elements of a head rotate together.
enum class Pairing : uint8_t { kAdjacent, kHalves };

/// How a KV cache is stored, but for its bits. kScaled is Q8_0 or Q4_0.
enum class CacheKind : uint8_t { kF16, kScaled, kPolar, kPolarQjl };

/// Room for what `prepare_row` writes.
constexpr size_t prepared_row_bytes(bool dense, size_t columns) {
  return dense ? columns * sizeof(float) : columns / kGroupSize * 48;
}

/// Room for what `prepare_rows` writes.
constexpr size_t prepared_rows_bytes(bool dense, size_t tokens, size_t columns) {
  const size_t quads = (tokens + kQuadTokens - 1) / kQuadTokens;
  return quads * (dense ? kQuadTokens * columns * sizeof(float) : columns / kGroupSize * 320);
}

// One of each per format, named packlane_FORMAT_NAME. The first two turn x into the activations
// that the next two take: through an RMS norm if `norm` is given, or with `norm_bias` a layer norm.
// `scale` is null or points at one factor for the products.
using PrepareRow = void(const float* x, const float* norm, const float* norm_bias, float epsilon,
                        size_t columns, void* activations);
using PrepareRows = void(const float* x, const float* norm, const float* norm_bias, float epsilon,
                         size_t columns, void* activations, size_t tokens, const int32_t* span,
                         size_t group, size_t groups);
using Matvec = void(const uint8_t* weight, const void* activations, size_t rows, size_t columns,
                    const float* scale, const float* bias, const float* other, size_t combine,
                    float* y, size_t shares, size_t group, size_t groups);
using Matmul = void(const uint8_t* weight, const void* activations, size_t rows, size_t columns,
                    const float* scale, const float* bias, const float* other, size_t combine,
                    float* y, size_t tokens, const int32_t* span, size_t shares, size_t group,
                    size_t groups);
using Gather = void(const uint8_t* table, const int32_t* ids, size_t rows, size_t columns, float* y,
                    size_t tokens, const int32_t* span, size_t group, size_t groups);

/// packlane_post_norm: y = rms_norm(x, norm) + residual, which may be null.
using PostNorm = void(const float* x, const float* norm, float epsilon, size_t columns,
                      const float* residual, float* y, size_t tokens, const int32_t* span,
                      size_t group, size_t groups);

/// packlane_attention. With `keys` and `values` it appends them to the caches; with `queries` it
/// attends. Both at once is only valid for one token, which needs no other workgroup's rows.
/// The norms are null or of a head's size. A `soft_cap` or a `window` of 0 means none.
using Attention = void(const float* queries, const float* keys, const float* values,
                       const float* query_norm, const float* key_norm, const float* cosines,
                       const float* sines, uint8_t* key_cache, uint8_t* value_cache,
                       const int32_t* span, float* y, size_t tokens, size_t heads, size_t kv_heads,
                       size_t head_size, size_t context, size_t rotary_pairs, size_t pairing,
                       float epsilon, float scale, float soft_cap, size_t window,
                       size_t bidirectional, size_t key_kind, size_t key_bits, size_t value_kind,
                       size_t value_bits, size_t group, size_t groups);

/// packlane_slot_attention: the same on caches that hold `slots` sequences, one after another. The
/// span goes on with a slot or, with `slot_for_each_row`, with `tokens` slots and as many
/// positions. Those slots must differ, and every row is then appended and attended at once.
using SlotAttention = void(const float* queries, const float* keys, const float* values,
                           const float* query_norm, const float* key_norm, const float* cosines,
                           const float* sines, uint8_t* key_cache, uint8_t* value_cache,
                           const int32_t* span, float* y, size_t tokens, size_t heads,
                           size_t kv_heads, size_t head_size, size_t context, size_t rotary_pairs,
                           size_t pairing, float epsilon, float scale, float soft_cap,
                           size_t window, size_t bidirectional, size_t key_kind, size_t key_bits,
                           size_t value_kind, size_t value_bits, size_t slots,
                           size_t slot_for_each_row, size_t group, size_t groups);

/// packlane_copy_slot. `places` is {source, destination, count}: that many positions, or a few
/// more, go from the start of one slot to the other.
using CopySlot = void(uint8_t* cache, const int32_t* places, size_t slots, size_t kv_heads,
                      size_t context, size_t vector_bytes, size_t group, size_t groups);

}  // namespace packlane::kernels
