// Attention over a KV cache: `cache_write` stores a batch's keys and values, and `attend` reads
// them. Fusion joins the two, with head norms and the rotary embedding, into `attention`.
#pragma once

#include "ops/nn/batch.h"

namespace packlane {

/// [slots * kv_heads, capacity, head size] each, stored as ops/nn/kv_cache.h says. Keys and values
/// may differ in head size.
struct KvCache {
  Tensor keys;
  /// A latent cache has none: its values are the last elements of its f16 keys.
  std::optional<Tensor> values;
  /// Whether position p is held at p modulo the capacity.
  bool is_ring = false;
};

struct AttentionOptions {
  /// Multiplies the scores.
  double scale = 1;
  /// Applied to the scaled scores, as by `soft_capped`.
  double soft_cap = 0;
  /// A row sees only this many positions, its own included. With 0 there is no limit.
  int64_t window = 0;
  /// Whether a row also sees the valid rows after it, as far as the window reaches that way.
  bool bidirectional = false;
  /// Whether positions are cut into chunks as long as the window, and a row sees only its own
  /// chunk.
  bool is_chunked = false;
  /// How many of a latent cache's last elements are its values.
  int64_t latent_size = 0;

  /// As attributes of the op, where those with their default, but for the scale, are left out.
  static AttentionOptions parse(const Attributes& attributes);
  [[nodiscard]] Attributes flatten() const;
};

/// f32 [heads] each.
struct HeadBiases {
  /// The score of one more key, which every row sees and whose value is zero.
  std::optional<Tensor> sinks = {};
  /// ALiBi: a key's score falls by this much for each position between it and the row.
  std::optional<Tensor> slopes = {};
};

/// The cache with the valid rows of keys and values [rows, kv_heads * head size] written to it.
KvCache cache_write(const KvCache& cache, const Tensor& keys, const std::optional<Tensor>& values,
                    const Batch& batch);

/// Lets each row of queries [rows, heads * key size] attend to the positions up to its own. Gives
/// [rows, heads * value size].
Tensor attend(const Tensor& queries, const KvCache& cache, const Batch& batch,
              const AttentionOptions& options, const HeadBiases& biases = {});

/// The three ops take those that apply of "queries", "keys", "values", "key_cache", "value_cache",
/// "span", "sinks" and "slopes". Fusion adds "cosines" and "sines", and "query_norm" and
/// "key_norm". The results are the output, if there are queries, and the new caches, if there are
/// keys.
extern const Op kCacheWriteOp;
extern const Op kAttendOp;
extern const Op kAttentionOp;

/// The queries of a call after their norm and their rotation.
Tensor prepared_queries(const NamedOperands<Tensor>& call);
/// The same for its keys, and then its values if it has any, as they go into the caches.
Tensors vectors_to_store(const NamedOperands<Tensor>& call);

/// The sizes that follow from the operands of one of those ops.
struct AttentionSizes {
  /// Throws if the operands do not fit each other.
  explicit AttentionSizes(const NamedOperands<TensorSpec>& call);

  BatchShape batch;
  /// 0 without queries.
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t capacity = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
};

}  // namespace packlane
