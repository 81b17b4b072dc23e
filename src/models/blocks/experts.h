// The feed-forward network of a mixture-of-experts model.
#pragma once

#include <optional>
#include <string>

#include "models/keys.h"
#include "models/pass.h"
#include "ops/nn/experts.h"
#include "ops/nn/routing.h"

namespace packlane::models {

/// The router `ffn_gate_inp` scores the experts, perhaps with `exp_probs_b`, and the best are
/// mixed.
struct ExpertSettings {
  int64_t count = 0;
  int64_t inner_width = 0;
  RoutingOptions routing;
  Activation activation = Activation::kSilu;
  bool has_gate = true;
  /// The inner width of one more expert, which every token goes through, or 0.
  int64_t shared_width = 0;
  /// Whether the sigmoid of `ffn_gate_inp_shexp` multiplies that expert's result.
  bool gates_shared = false;
  /// If not 0, the routed experts work at this width, between `ffn_latent_down` and
  /// `ffn_latent_up`.
  int64_t latent_width = 0;
  /// Whether the sigmoid of a chosen expert's score multiplies its input, and not its result.
  bool weighs_input = false;

  /// The matrices of the routed experts, for rows of this width.
  [[nodiscard]] Experts take_experts(Weights& weights, const std::string& prefix,
                                     int64_t width) const;
  Block operator()(Loader& loader, const std::string& prefix) const;
};

/// Reads the keys about experts and routing. Where the file is silent, `usual` holds, and an expert
/// has `usual_width`.
ExpertSettings read_expert_settings(Keys& keys, int64_t usual_width, RoutingOptions usual = {});

}  // namespace packlane::models
