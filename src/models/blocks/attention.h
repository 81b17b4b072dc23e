#pragma once

#include "models/keys.h"
#include "models/pass.h"
#include "ops/nn/attention.h"

namespace packlane::models {

/// `attn_q`, `attn_k` and `attn_v`, or else `attn_qkv`; and `attn_output`.
struct AttentionSettings {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  AttentionOptions options;
  /// With this epsilon, `attn_q_norm` and `attn_k_norm` normalise each head before it is rotated.
  std::optional<double> head_norm_epsilon;
  /// Without one, queries and keys are not rotated.
  std::optional<RopeSettings> rope;

  Mixer operator()(Loader& loader, const std::string& prefix) const;
};

/// The counts and the sizes of the heads, with the usual scale for that size.
AttentionSettings read_attention_settings(Keys& keys, int64_t width);

/// A KV cache among the states of a pass.
class CacheHandle {
 public:
  /// Declares `prefix`key_cache and `prefix`value_cache.
  CacheHandle(Loader& loader, const std::string& prefix, const AttentionSettings& settings);

  [[nodiscard]] KvCache read(const Pass& pass) const;
  /// Stores the batch's rows, and gives the cache with them.
  KvCache write(Pass& pass, const Tensor& keys, const Tensor& values) const;

 private:
  std::string keys_;
  std::string values_;
};

}  // namespace packlane::models
