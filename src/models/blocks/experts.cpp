#include "models/blocks/experts.h"

#include <limits>

#include "base/text.h"
#include "models/blocks/feed_forward.h"
#include "models/blocks/projection.h"
#include "models/limits.h"
#include "ops/nn/scale_rows.h"
#include "packlane/tensor/layers.h"

namespace packlane::models {
namespace {

/// Writers give 0 for what does not apply, so 0 means the same as no key.
int64_t count_unless_zero(Keys& keys, std::string_view name, int64_t limit, int64_t fallback) {
  const int64_t stated = keys.count_or_zero(name, limit, 0);
  return stated == 0 ? fallback : stated;
}

void read_routing_weights(Keys& keys, RoutingOptions& routing) {
  constexpr int64_t kSigmoid = 2;
  constexpr int64_t kSoftmaxOfChosen = 3;
  const int64_t gating = keys.count_or_zero("expert_gating_func", kSoftmaxOfChosen, 0);
  routing.is_sigmoid = gating == 0 ? routing.is_sigmoid : gating == kSigmoid;
  routing.normalizes =
      keys.flag("expert_weights_norm", routing.normalizes) || gating == kSoftmaxOfChosen;
  routing.scale = keys.multiplier("expert_weights_scale", routing.scale);
}

void read_expert_groups(Keys& keys, ExpertSettings& settings) {
  settings.routing.groups = count_unless_zero(keys, "expert_group_count", kMaxExperts, 1);
  if (settings.routing.groups == 1) {
    return;
  }
  const int64_t size = settings.count / settings.routing.groups;
  if (settings.count % settings.routing.groups != 0 || size < 2) {
    keys.refuse("expert_group_count",
                text("it must divide the ", settings.count, " experts into groups of at least 2"));
  }
  settings.routing.used_groups = keys.count("expert_group_used_count", settings.routing.groups);
  if (settings.routing.used_groups * size < settings.routing.used) {
    keys.refuse("expert_group_used_count",
                text("those groups must hold the ", settings.routing.used, " used experts"));
  }
}

ExpertMatrices<Tensor> take_matrices(Weights& weights, const std::string& stem,
                                     const Shape& shape) {
  // It serves hardware that rounds activations to 4 bits.
  weights.skip(stem + ".input_scale");
  return {weights.take(stem + ".weight", shape),
          weights.take_if_present(stem + ".scale", {shape[0]}),
          weights.take_if_present(stem + ".bias", {shape[0], shape[1]})};
}

/// Each chosen expert gets an input of its own, so they are mixed one rank at a time.
Tensor mix_weighing_inputs(const Tensor& x, Tensor scores, const Experts& experts, int64_t used) {
  std::optional<Tensor> sum;
  for (int64_t rank = 0; rank < used; ++rank) {
    const Tensor best = route(scores, std::nullopt, {.used = 1});
    const Tensor part = mix_experts(
        scale_rows(x, {reduce_max(scores, {1}, true), Activation::kSigmoid}), best, experts);
    sum = sum ? *sum + part : part;
    scores = select(less(best, 0), scores, -std::numeric_limits<double>::infinity());
  }
  return sum.value();
}

Block load_routed_experts(const ExpertSettings& settings, Loader& loader,
                          const std::string& prefix) {
  Weights& weights = loader.weights;
  const Projection router(weights, prefix + "ffn_gate_inp", settings.count, loader.width);
  const auto selection_bias =
      weights.take_shaped_if_present(prefix + "exp_probs_b.bias", {settings.count});
  Block narrow;
  Block widen;
  if (settings.latent_width > 0) {
    narrow = Projection(weights, prefix + "ffn_latent_down", settings.latent_width, loader.width);
    widen = Projection(weights, prefix + "ffn_latent_up", loader.width, settings.latent_width);
  }
  const Experts experts =
      settings.take_experts(weights, prefix, narrow ? settings.latent_width : loader.width);
  return [=](const Tensor& x, Pass& pass) {
    const Tensor scores = router(x);
    if (settings.weighs_input) {
      return mix_weighing_inputs(x, scores, experts, settings.routing.used);
    }
    const Tensor routing_weights = route(scores, floats_of(selection_bias), settings.routing);
    return through(widen, mix_experts(through(narrow, x, pass), routing_weights, experts), pass);
  };
}

Block load_shared_expert(const ExpertSettings& settings, Loader& loader,
                         const std::string& prefix) {
  using Gate = FeedForwardSettings::Gate;
  Block expert = FeedForwardSettings{settings.shared_width, settings.activation,
                                     settings.has_gate ? Gate::kSeparate : Gate::kNone,
                                     "_shexp"}(loader, prefix);
  if (!settings.gates_shared) {
    return expert;
  }
  const ShapedWeight gate =
      loader.weights.take_shaped(prefix + "ffn_gate_inp_shexp.weight", {1, loader.width});
  return [=](const Tensor& x, Pass& pass) {
    const Tensor gates = linear(x, gate.packed());
    return scale_rows(expert(x, pass), {gates, Activation::kSigmoid});
  };
}

}  // namespace

ExpertSettings read_expert_settings(Keys& keys, int64_t usual_width, RoutingOptions usual) {
  ExpertSettings settings = {.count = keys.count("expert_count", kMaxExperts), .routing = usual};
  settings.routing.used = keys.count("expert_used_count", settings.count);
  settings.inner_width =
      count_unless_zero(keys, "expert_feed_forward_length", kMaxWidth, usual_width);
  if (settings.inner_width == 0) {
    keys.refuse("expert_feed_forward_length", "the experts need a width");
  }
  const int64_t shared = keys.count_or_zero("expert_shared_count", kMaxExperts, 0);
  settings.shared_width = count_unless_zero(keys, "expert_shared_feed_forward_length", kMaxWidth,
                                            shared * settings.inner_width);
  read_expert_groups(keys, settings);
  read_routing_weights(keys, settings.routing);
  return settings;
}

Experts ExpertSettings::take_experts(Weights& weights, const std::string& prefix,
                                     int64_t width) const {
  if (const std::string old_gate = prefix + "ffn_gate.0.weight"; weights.has(old_gate)) {
    fail("tensor ", in_quotes(old_gate),
         " holds a single expert, as in files from before April 2024; convert the model again");
  }
  const bool is_joint = has_gate && weights.has(prefix + "ffn_gate_up_exps.weight");
  const Shape going_up = {count, (is_joint ? 2 : 1) * inner_width, width};
  return {
      has_gate && !is_joint
          ? std::optional(take_matrices(weights, prefix + "ffn_gate_exps", going_up))
          : std::nullopt,
      take_matrices(weights, prefix + (is_joint ? "ffn_gate_up_exps" : "ffn_up_exps"), going_up),
      take_matrices(weights, prefix + "ffn_down_exps", {count, width, inner_width}), activation,
      is_joint};
}

Block ExpertSettings::operator()(Loader& loader, const std::string& prefix) const {
  Block routed = load_routed_experts(*this, loader, prefix);
  if (shared_width == 0) {
    return routed;
  }
  return [routed, shared = load_shared_expert(*this, loader, prefix)](const Tensor& x, Pass& pass) {
    const Tensor chosen = routed(x, pass);
    return chosen + shared(x, pass);
  };
}

}  // namespace packlane::models
