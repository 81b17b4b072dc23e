#include "models/blocks/experts.h"

#include "base/text.h"
#include "models/blocks/feed_forward.h"
#include "models/limits.h"
#include "ops/nn/experts.h"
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
  keys.require("expert_weights_norm", 1,
               "the routing weights of the chosen experts must add up to 1");
  if (const double scale = keys.number("expert_weights_scale", 0); scale != 0 && scale != 1) {
    keys.refuse("expert_weights_scale",
                "the routing weights of the chosen experts must add up to 1");
  }
  keys.require("expert_gating_func", 1, "only 1, the softmax, is supported");
}

void read_expert_groups(Keys& keys, ExpertSettings& settings) {
  settings.routing.groups = count_unless_zero(keys, "expert_group_count", kMaxExperts, 1);
  if (settings.routing.groups == 1) {
    return;
  }
  const int64_t size = settings.count / settings.routing.groups;
  if (settings.count % settings.routing.groups != 0 || size < kGroupLeaders) {
    keys.refuse("expert_group_count", text("it must divide the ", settings.count,
                                           " experts into groups of at least ", kGroupLeaders));
  }
  settings.routing.used_groups = keys.count("expert_group_used_count", settings.routing.groups);
  if (settings.routing.used_groups * size < settings.routing.used) {
    keys.refuse("expert_group_used_count",
                text("those groups must hold the ", settings.routing.used, " used experts"));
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

}  // namespace

std::optional<ExpertSettings> read_expert_settings(Keys& keys, int64_t feed_forward_width,
                                                   ExpertWidth width) {
  if (width == ExpertWidth::kWhole && keys.number("expert_count", 0) == 0) {
    return std::nullopt;
  }
  ExpertSettings settings;
  settings.count = keys.count("expert_count", kMaxExperts);
  settings.routing.used = keys.count("expert_used_count", settings.count);
  settings.inner_width = width == ExpertWidth::kWhole
                             ? feed_forward_width
                             : count_unless_zero(keys, "expert_feed_forward_length", kMaxWidth,
                                                 feed_forward_width / settings.routing.used);
  read_expert_groups(keys, settings);
  require_softmax_routing(keys);
  return settings;
}

Block ExpertSettings::operator()(Loader& loader, const std::string& prefix) const {
  Weights& weights = loader.weights;
  const Tensor router = take_router(weights, prefix, loader.width, *this);
  const Shape going_up = {count, inner_width, loader.width};
  const Experts experts = {
      take_experts(weights, prefix + "ffn_gate_exps", going_up),
      take_experts(weights, prefix + "ffn_up_exps", going_up),
      take_experts(weights, prefix + "ffn_down_exps", {count, loader.width, inner_width})};
  const Block shared = shared_width == 0 ? nullptr
                                         : FeedForwardSettings{.inner_width = shared_width,
                                                               .suffix = "_shexp"}(loader, prefix);
  return [=, routing = routing](const Tensor& x, Pass& pass) {
    const Tensor chosen = mix_experts(x, route(linear(x, router), std::nullopt, routing), experts);
    return shared ? chosen + shared(x, pass) : chosen;
  };
}

}  // namespace packlane::models
