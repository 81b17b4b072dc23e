// The ops that a decoder needs beyond those of ordinary networks.
//
// Shapes are static, so a batch has a fixed number of rows. Its `span`, i32 [2], holds the position
// of the first row in the sequence and the number of rows that are not padding.
#pragma once

#include "packlane/tensor/op.h"

namespace packlane {

/// x, with the promise that nobody reads what later ops compute from its padding rows.
Tensor valid_rows(const Tensor& x, const Tensor& span);

/// f32 [rows, pairs] each. Only the first 2 * pairs elements of a head rotate.
struct RotaryAngles {
  Tensor cosines;
  Tensor sines;
  /// Whether element i rotates with i + pairs, and not with its neighbour.
  bool pairs_halves = false;
};

/// Rotates each head of x [rows, heads * head_size].
Tensor rotary(const Tensor& x, const RotaryAngles& angles, int64_t head_size);

/// [kv_heads, context, head_size] each, stored as tensor/kv_cache.h says.
struct KvCache {
  Tensor keys;
  Tensor values;
};

/// Writes the valid rows of keys and values [rows, kv_heads * head_size] to the cache, then lets
/// each row of queries [rows, heads * head_size] attend to the positions up to its own.
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values, KvCache& cache,
                 const Tensor& span, double scale);

/// The operands of the attention op. Its results are the output and the two new caches. Fusion adds
/// the last two, which rotate the queries and keys as the flag "pairs_halves" says.
enum AttentionOperand : uint8_t {
  kQueries,
  kKeys,
  kValues,
  kKeyCache,
  kValueCache,
  kSpan,
  kCosines,
  kSines,
};

}  // namespace packlane
