// The models whose layers are Mamba-2, attention or a feed-forward network alone.
#include "models/blocks/recurrent.h"
#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {

Description describe_mamba2(Keys& keys) {
  Description model = read_shared_keys(keys);
  const Mamba2 mamba = {StateSpaceSizes(keys), model.norm.epsilon};
  std::ranges::fill(model.layers, LayerDescription{.has_feed_forward = false, .mixer = mamba});
  return model;
}

Description describe_nemotron_h(Keys& keys) {
  const bool states_other_epsilon = keys.has("attention.layer_norm_epsilon");
  Description model = read_shared_keys(
      keys, NormSettings::Kind::kRms,
      states_other_epsilon ? std::optional(keys.number("attention.layer_norm_epsilon"))
                           : std::nullopt);
  model.norms.before_feed_forward = "attn_norm";
  model.remove_gate(Activation::kReluSquared);
  if (keys.number("expert_count", 0) != 0) {
    ExpertSettings& experts = add_experts(keys, model, {.is_sigmoid = true, .normalizes = false});
    experts.activation = Activation::kReluSquared;
    experts.has_gate = false;
    experts.latent_width = keys.count_or_zero("moe_latent_size", kMaxWidth, 0);
  }
  const Mamba2 mamba = {StateSpaceSizes(keys), model.norm.epsilon};
  for (LayerDescription& layer : model.layers) {
    layer.has_feed_forward = layer.feed_forward_width > 0;
    layer.has_mixer = !layer.has_feed_forward;
    if (layer.kv_heads == 0) {
      layer.mixer = mamba;
    }
  }
  return model;
}

}  // namespace packlane::models
