// DeepSeek's multi-head latent attention.
#pragma once

#include "models/blocks/attention.h"

namespace packlane::models {

/// All heads compute their keys and values from one latent vector. A head's key also has a part
/// that is rotated, which all heads share.
///
/// With `attn_k_b` and `attn_v_b`, the cache holds only that part and the latent vector, and each
/// head's matrices are applied to its query and its result. Older files have `attn_kv_b`, and get a
/// whole cache.
struct LatentAttention {
  int64_t heads = 0;
  /// 0 if queries come straight from `attn_q`.
  int64_t query_rank = 0;
  int64_t latent_size = 0;
  /// Of a head, with the part that is rotated.
  int64_t key_size = 0;
  int64_t value_size = 0;
  double scale = 1;
  NormSettings norm;
  RopeSettings rope;
  QueryTemperature temperature;

  Mixer operator()(Loader& loader, const std::string& prefix) const;
};

}  // namespace packlane::models
