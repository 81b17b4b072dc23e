// Granite 3 and the Granite 4 models without Mamba layers: Llama with four multipliers.
#include <algorithm>

#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {
namespace {

/// A key that is absent or 0 asks for the fallback.
double read_multiplier(Keys& keys, std::string_view name, double fallback) {
  const double value = keys.number(name, 0);
  return value == 0 ? fallback : value;
}

void check_deepstack_mapping(Keys& keys, size_t layers) {
  // It names the image features that are added to each layer. Text has only feature 0.
  const std::vector<double> features = keys.per_layer("deepstack_mapping", layers);
  if (!features.empty() && std::count(features.begin() + 1, features.end(), 0) > 0) {
    keys.refuse("deepstack_mapping", "adding the embedding to a later layer is not supported");
  }
}

}  // namespace

Description describe_granite(Keys& keys) {
  Description model = describe_llama(keys);
  const double logit_divisor = keys.number("logit_scale");
  if (logit_divisor == 0) {
    keys.refuse("logit_scale", "the logits are divided by it");
  }
  model.logit_scale = 1 / logit_divisor;
  model.embedding_scale = read_multiplier(keys, "embedding_scale", 1);
  model.residual_scale = read_multiplier(keys, "residual_scale", 1);
  double& attention_scale = model.attention.options.scale;
  attention_scale = read_multiplier(keys, "attention.scale", attention_scale);
  const int64_t shared_width =
      keys.count_or_zero("expert_shared_feed_forward_length", kMaxWidth, 0);
  if (model.experts) {
    model.experts->shared_width = shared_width;
  }
  // In this family the key turns the rope on and off.
  const bool rotates = keys.number("rope.scaling.finetuned", 1) != 0;
  std::ranges::fill(model.layers, LayerDescription{.rotates = rotates});
  check_deepstack_mapping(keys, model.layers.size());
  return model;
}

}  // namespace packlane::models
