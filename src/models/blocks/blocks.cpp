// Every op that has a sibling gets its own statement. C++ leaves the order of arguments to the
// compiler, and the order of a trace, and so the emitted text, must not depend on that.
#include "models/blocks/blocks.h"

#include <cmath>

#include "base/text.h"
#include "models/limits.h"
#include "packlane/tensor/layers.h"

namespace packlane::models {
namespace {

Projections attention_inputs(Weights& weights, const std::string& prefix, int64_t width,
                             const AttentionSettings& settings) {
  const int64_t kv_width = settings.kv_heads * settings.head_size;
  const std::vector<Projections::Part> parts = {
      {prefix + "attn_q", settings.heads * settings.head_size},
      {prefix + "attn_k", kv_width},
      {prefix + "attn_v", kv_width}};
  if (weights.has(prefix + "attn_qkv.weight")) {
    return {weights, prefix + "attn_qkv", parts, width};
  }
  return {weights, parts, width};
}

Projections feed_forward_inputs(Weights& weights, const std::string& prefix, int64_t width,
                                const FeedForwardSettings& settings, const std::string& suffix) {
  const Projections::Part gate = {prefix + "ffn_gate" + suffix, settings.inner_width};
  const Projections::Part up = {prefix + "ffn_up" + suffix, settings.inner_width};
  if (settings.gate == FeedForwardSettings::Gate::kInUp) {
    return {weights, up.stem, {gate, up}, width};
  }
  const bool is_gated = settings.gate == FeedForwardSettings::Gate::kSeparate;
  return {weights, is_gated ? std::vector{gate, up} : std::vector{up}, width};
}

}  // namespace

Projection::Projection(Weights& weights, const std::string& stem, int64_t out, int64_t in)
    : Projection(weights.take(stem + ".weight", {out, in}), weights, stem) {}

Projection::Projection(Tensor weight, Weights& weights, const std::string& stem)
    : weight_(std::move(weight)),
      scale_(weights.take_if_present(stem + ".scale", {1})),
      bias_(weights.take_if_present(stem + ".bias", {weight_.size(0)})) {
  // It is for hardware that rounds activations to 4 bits, and does not change the product.
  weights.take_if_present(stem + ".input_scale", {1});
}

Tensor Projection::operator()(const Tensor& x) const {
  Tensor y = linear(x, weight_);
  if (scale_) {
    y = y * cast(*scale_, DType::kF32);
  }
  return bias_ ? y + cast(*bias_, DType::kF32) : y;
}

Projections::Projections(Weights& weights, const std::vector<Part>& parts, int64_t in) {
  for (const Part& part : parts) {
    projections_.emplace_back(weights, part.stem, part.out, in);
  }
}

Projections::Projections(Weights& weights, const std::string& joint_stem,
                         const std::vector<Part>& parts, int64_t in) {
  const bool has_part_biases =
      !weights.has(joint_stem + ".bias") && weights.has(parts[0].stem + ".bias");
  int64_t out = 0;
  for (const Part& part : parts) {
    widths_.push_back(part.out);
    out += part.out;
    if (has_part_biases) {
      part_biases_.push_back(weights.take(part.stem + ".bias", {part.out}));
    }
  }
  projections_.emplace_back(weights, joint_stem, out, in);
}

Tensors Projections::operator()(const Tensor& x) const {
  Tensors results;
  for (const Projection& projection : projections_) {
    results.push_back(projection(x));
  }
  if (widths_.empty()) {
    return results;
  }
  Tensors biases;
  for (const Tensor& bias : part_biases_) {
    biases.push_back(cast(bias, DType::kF32));
  }
  return split(biases.empty() ? results[0] : results[0] + concat(biases, 0), widths_);
}

Norm::Norm(Weights& weights, const std::string& stem, int64_t width, const NormSettings& settings)
    : weight_(weights.take(stem + ".weight", {width})), epsilon_(settings.epsilon) {
  if (settings.kind == NormSettings::Kind::kLayer) {
    bias_ = weights.take(stem + ".bias", {width});
  }
}

Tensor Norm::operator()(const Tensor& x) const {
  return bias_ ? layer_norm(x, weight_, *bias_, epsilon_) : rms_norm(x, weight_, epsilon_);
}

AttentionSettings read_attention_settings(Keys& keys, int64_t width) {
  const int64_t heads = keys.count("attention.head_count", kMaxHeads);
  const int64_t kv_heads = keys.count("attention.head_count_kv", kMaxHeads, heads);
  if (heads % kv_heads != 0) {
    keys.refuse("attention.head_count_kv", text("it must divide the ", heads, " heads"));
  }
  const int64_t head_size = keys.count("attention.key_length", kMaxHeadSize, width / heads);
  if (head_size == 0 || head_size > kMaxHeadSize || head_size % 2 != 0) {
    keys.refuse("attention.key_length",
                text("heads must have an even size from 2 to ", kMaxHeadSize, ", not ", head_size));
  }
  keys.require("attention.value_length", static_cast<double>(head_size),
               text("it must equal the size of a key, ", head_size));
  return {heads, kv_heads, head_size, {.scale = 1 / std::sqrt(static_cast<double>(head_size))}};
}

SelfAttention::SelfAttention(Weights& weights, const std::string& prefix, int64_t width,
                             const AttentionSettings& settings)
    : settings_(settings),
      inputs_(attention_inputs(weights, prefix, width, settings)),
      output_(weights, prefix + "attn_output", width, settings.heads * settings.head_size) {
  if (settings.head_norm_epsilon) {
    head_norms_ = {weights.take(prefix + "attn_q_norm.weight", {settings.head_size}),
                   weights.take(prefix + "attn_k_norm.weight", {settings.head_size})};
  }
}

Tensor SelfAttention::attend(const Tensor& x, const std::optional<RotaryAngles>& angles,
                             const Tensor& span, KvCache& cache) const {
  Tensors inputs = inputs_(x);
  for (const AttentionOperand which : {kQueries, kKeys}) {
    if (settings_.head_norm_epsilon) {
      inputs[which] = head_norm(inputs[which], head_norms_[which], *settings_.head_norm_epsilon);
    }
    if (angles) {
      inputs[which] = rotary(inputs[which], *angles, settings_.head_size);
    }
  }
  return attention(inputs[kQueries], inputs[kKeys], inputs[kValues], cache, span,
                   settings_.options);
}

FeedForward::FeedForward(Weights& weights, const std::string& prefix, int64_t width,
                         const FeedForwardSettings& settings, const std::string& suffix)
    : inputs_(feed_forward_inputs(weights, prefix, width, settings, suffix)),
      down_(weights, prefix + "ffn_down" + suffix, width, settings.inner_width),
      activation_(settings.activation) {}

Tensor FeedForward::operator()(const Tensor& x) const {
  const Tensors inputs = inputs_(x);
  const Tensor activated = activation_(inputs[0]);
  return down_(inputs.size() == 1 ? activated : activated * inputs[1]);
}

}  // namespace packlane::models
