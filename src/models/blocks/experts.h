// The feed-forward network of a mixture-of-experts model.
#pragma once

#include <optional>
#include <string>

#include "models/keys.h"
#include "models/pass.h"
#include "ops/nn/routing.h"

namespace packlane::models {

/// A router scores the experts, each a SiLU-gated network, and the best ones are mixed.
struct ExpertSettings {
  int64_t count = 0;
  int64_t inner_width = 0;
  RoutingOptions routing;
  /// The inner width of one more expert, which every token goes through, or 0.
  int64_t shared_width = 0;

  Block operator()(Loader& loader, const std::string& prefix) const;
};

enum class ExpertWidth : uint8_t {
  /// Each expert has the model's feed-forward width, as in Mixtral.
  kWhole,
  /// A key gives it. Without that key, the used experts share the model's width, as in Qwen3.
  kOwnKey,
};

/// Reads every key about experts. Gives nothing for a model that has none.
std::optional<ExpertSettings> read_expert_settings(Keys& keys, int64_t feed_forward_width,
                                                   ExpertWidth width);

}  // namespace packlane::models
