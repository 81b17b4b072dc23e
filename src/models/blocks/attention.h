#pragma once

#include "models/blocks/norm.h"
#include "models/keys.h"
#include "ops/nn/attention.h"

namespace packlane::models {

/// `attn_q_norm` and `attn_k_norm`.
struct QueryKeyNorm {
  enum class Extent : uint8_t {
    /// Each head by itself, with one weight for all.
    kHead,
    /// The same with a weight for each head.
    kOwnHead,
    /// All heads together.
    kRow,
  };

  NormSettings norm;
  Extent extent = Extent::kHead;
  bool follows_rope = false;
};

/// Multiplies a query by 1 + scale * log(1 + floor((position + offset) / length)).
struct QueryTemperature {
  double scale = 0;
  int64_t length = 1;
  int64_t offset = 0;

  Tensor operator()(const Tensor& queries, const Pass& pass) const;
};

/// `attn_q`, `attn_k` and `attn_v`, or else `attn_qkv`; and `attn_output`.
struct AttentionSettings {
  /// Where the values come from whose sigmoid multiplies the result.
  enum class Gate : uint8_t {
    kNone,
    /// Each head of `attn_q` has a query and then a gate.
    kInQueries,
    /// `attn_gate` has a row for each element, or for each head.
    kPerElement,
    kPerHead,
  };

  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
  AttentionOptions options;
  std::optional<QueryKeyNorm> query_key_norm = {};
  /// Without one, queries and keys are not rotated.
  std::optional<RopeSettings> rope = {};
  QueryTemperature temperature = {};
  Gate gate = Gate::kNone;
  /// If not 0, queries, keys and values are cut at plus and minus this.
  double clamp = 0;
  /// If not 0, ALiBi's slopes run down to 2 to the minus this.
  double alibi = 0;
  /// `attn_sinks`
  bool has_sinks = false;
  /// With this epsilon, each head of the values gets an RMS norm without a weight. A layer without
  /// `attn_v` then takes its keys for values.
  std::optional<double> value_epsilon = {};
  /// The prefix of an earlier layer whose cache this one reads. It then has no keys or values.
  std::string shared_cache = {};

  Mixer operator()(Loader& loader, const std::string& prefix) const;
};

/// The sizes of the heads, with the usual scale for that size.
AttentionSettings read_attention_settings(Keys& keys, int64_t width, int64_t heads,
                                          int64_t kv_heads);

}  // namespace packlane::models
