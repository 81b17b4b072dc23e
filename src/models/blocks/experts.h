// The feed-forward network of a mixture-of-experts model.
#pragma once

#include <optional>
#include <string>

#include "models/keys.h"
#include "models/weights.h"
#include "ops/nn/experts.h"

namespace packlane::models {

struct ExpertSettings {
  int64_t count = 0;
  /// How many each token goes through.
  int64_t used = 0;
  int64_t inner_width = 0;
  /// With more than one group of neighbouring experts, a token chooses only in the best groups.
  int64_t groups = 1;
  int64_t used_groups = 1;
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

/// A router scores the experts, each a SiLU-gated network, and the best ones are mixed.
class ExpertFeedForward {
 public:
  ExpertFeedForward(Weights& weights, const std::string& prefix, int64_t width,
                    const ExpertSettings& settings);
  Tensor operator()(const Tensor& x) const;

 private:
  ExpertSettings settings_;
  Tensor router_;
  ExpertMatrices<Tensor> gate_;
  ExpertMatrices<Tensor> up_;
  ExpertMatrices<Tensor> down_;
};

}  // namespace packlane::models
