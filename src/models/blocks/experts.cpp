#include "models/blocks/experts.h"

#include <limits>

#include "base/text.h"
#include "models/limits.h"
#include "packlane/tensor/layers.h"

namespace packlane::models {
namespace {

/// As in llama.cpp. Qwen3 has 128.
constexpr int64_t kMaxExperts = 1024;
/// A group of experts is ranked by this many of its best.
constexpr int64_t kGroupLeaders = 2;

/// Writers give 0 for what does not apply, so 0 means the same as no key.
int64_t count_unless_zero(Keys& keys, std::string_view name, int64_t limit, int64_t fallback) {
  return keys.number(name, 0) == 0 ? fallback : keys.count(name, limit);
}

void require_softmax_routing(Keys& keys) {
  keys.require("expert_shared_count", 0, "shared experts are not supported");
  keys.require("expert_weights_norm", 1, "the shares of the chosen experts must add up to 1");
  if (const double scale = keys.number("expert_weights_scale", 0); scale != 0 && scale != 1) {
    keys.refuse("expert_weights_scale", "the shares of the chosen experts must add up to 1");
  }
  keys.require("expert_gating_func", 1, "only 1, the softmax, is supported");
}

void read_expert_groups(Keys& keys, ExpertSettings& settings) {
  settings.groups = count_unless_zero(keys, "expert_group_count", kMaxExperts, 1);
  if (settings.groups == 1) {
    return;
  }
  const int64_t size = settings.count / settings.groups;
  if (settings.count % settings.groups != 0 || size < kGroupLeaders) {
    keys.refuse("expert_group_count", text("it must divide the ", settings.count,
                                           " experts into groups of at least ", kGroupLeaders));
  }
  settings.used_groups = keys.count("expert_group_used_count", settings.groups);
  if (settings.used_groups * size < settings.used) {
    keys.refuse("expert_group_used_count",
                text("those groups must hold the ", settings.used, " used experts"));
  }
}

Tensor take_router(Weights& weights, const std::string& prefix, int64_t width,
                   const ExpertSettings& settings) {
  const std::string old_gate = prefix + "ffn_gate.0.weight";
  if (weights.take_if_present(old_gate, {settings.inner_width, width})) {
    fail("tensor ", in_quotes(old_gate),
         " holds a single expert, as in files from before April 2024; convert the model again");
  }
  return weights.take(prefix + "ffn_gate_inp.weight", {settings.count, width});
}

ExpertMatrices<Tensor> take_experts(Weights& weights, const std::string& stem, const Shape& shape) {
  // It serves hardware that rounds activations to 4 bits.
  weights.take_if_present(stem + ".input_scale", {shape[0]});
  return {weights.take(stem + ".weight", shape),
          weights.take_if_present(stem + ".scale", {shape[0]})};
}

ExpertMatrices<Tensor> with_f32_scale(const ExpertMatrices<Tensor>& matrices) {
  return {matrices.weight,
          matrices.scale ? std::optional(cast(*matrices.scale, DType::kF32)) : std::nullopt};
}

/// The scores, with the lowest possible one for each expert outside the best groups.
Tensor within_best_groups(const Tensor& scores, const ExpertSettings& settings) {
  const Shape grouped = {scores.size(0), settings.groups, -1};
  const Tensor chances = reshape(softmax(scores, -1), grouped);
  const Tensor merits =
      reduce_sum(select(is_among_largest(chances, kGroupLeaders), chances, 0), {-1});
  const Tensor is_open = unsqueeze(is_among_largest(merits, settings.used_groups), -1);
  return reshape(select(is_open, reshape(scores, grouped), std::numeric_limits<float>::lowest()),
                 scores.shape());
}

}  // namespace

std::optional<ExpertSettings> read_expert_settings(Keys& keys, int64_t feed_forward_width,
                                                   ExpertWidth width) {
  if (width == ExpertWidth::kWhole && keys.number("expert_count", 0) == 0) {
    return std::nullopt;
  }
  ExpertSettings settings;
  settings.count = keys.count("expert_count", kMaxExperts);
  settings.used = keys.count("expert_used_count", settings.count);
  settings.inner_width = width == ExpertWidth::kWhole
                             ? feed_forward_width
                             : count_unless_zero(keys, "expert_feed_forward_length", kMaxWidth,
                                                 feed_forward_width / settings.used);
  read_expert_groups(keys, settings);
  require_softmax_routing(keys);
  return settings;
}

ExpertFeedForward::ExpertFeedForward(Weights& weights, const std::string& prefix, int64_t width,
                                     const ExpertSettings& settings)
    : settings_(settings),
      router_(take_router(weights, prefix, width, settings)),
      gate_(take_experts(weights, prefix + "ffn_gate_exps",
                         {settings.count, settings.inner_width, width})),
      up_(take_experts(weights, prefix + "ffn_up_exps", gate_.weight.shape())),
      down_(take_experts(weights, prefix + "ffn_down_exps",
                         {settings.count, width, settings.inner_width})) {}

Tensor ExpertFeedForward::operator()(const Tensor& x) const {
  const Tensor scores = linear(x, router_);
  return mix_experts({x, settings_.groups > 1 ? within_best_groups(scores, settings_) : scores,
                      with_f32_scale(gate_), with_f32_scale(up_), with_f32_scale(down_),
                      settings_.used});
}

}  // namespace packlane::models
