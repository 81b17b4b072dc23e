// Every op that has a sibling gets its own statement. C++ leaves the order of arguments to the
// compiler, and the order of a trace, and so the emitted text, must not depend on that.
#include "models/blocks.h"

#include "packlane/tensor/layers.h"

namespace packlane::models {

Projection::Projection(Weights& weights, const std::string& stem, int64_t out, int64_t in)
    : weight_(weights.take(stem + ".weight", {out, in})),
      bias_(weights.take_if_present(stem + ".bias", {out})) {}

Tensor Projection::operator()(const Tensor& x) const {
  return linear(x, weight_, bias_);
}

RmsNorm::RmsNorm(Weights& weights, const std::string& stem, int64_t width, double epsilon)
    : weight_(weights.take(stem + ".weight", {width})), epsilon_(epsilon) {}

Tensor RmsNorm::operator()(const Tensor& x) const {
  return rms_norm(x, weight_, epsilon_);
}

SelfAttention::SelfAttention(Weights& weights, const std::string& prefix, int64_t width,
                             const AttentionSettings& settings)
    : settings_(settings),
      query_(weights, prefix + "attn_q", settings.heads * settings.head_size, width),
      key_(weights, prefix + "attn_k", settings.kv_heads * settings.head_size, width),
      value_(weights, prefix + "attn_v", settings.kv_heads * settings.head_size, width),
      output_(weights, prefix + "attn_output", width, settings.heads * settings.head_size) {}

Tensor SelfAttention::attend(const Tensor& x, const RotaryAngles& angles, const Tensor& span,
                             KvCache& cache) const {
  Tensor queries = query_(x);
  Tensor keys = key_(x);
  const Tensor values = value_(x);
  queries = rotary(queries, angles, settings_.head_size);
  keys = rotary(keys, angles, settings_.head_size);
  return attention(queries, keys, values, cache, span, settings_.scale);
}

GatedFeedForward::GatedFeedForward(Weights& weights, const std::string& prefix, int64_t width,
                                   int64_t inner_width, Activation activation)
    : gate_(weights, prefix + "ffn_gate", inner_width, width),
      up_(weights, prefix + "ffn_up", inner_width, width),
      down_(weights, prefix + "ffn_down", width, inner_width),
      activation_(activation) {}

Tensor GatedFeedForward::operator()(const Tensor& x) const {
  const Tensor gate = gate_(x);
  const Tensor up = up_(x);
  return down_(activation_(gate) * up);
}

}  // namespace packlane::models
