// gpt-oss: sinks, a window in every other layer, and experts with biases.
#include "models/families/families.h"

namespace packlane::models {

Description describe_gpt_oss(Keys& keys) {
  Description model = read_rotary_model(keys, RopePairs::kHalves);
  model.norms.before_feed_forward = "post_attention_norm";
  model.attention.has_sinks = true;
  // The published models do not truncate, which the first files do not say.
  if (std::optional<YarnSettings>& yarn = model.attention.rope.value().yarn) {
    yarn->truncates = keys.flag("rope.scaling.yarn_truncate", false);
  }
  place_windows(keys, model, read_window(keys), 2);
  add_window_rope(keys, model, model.attention.rope.value().base);
  add_experts(keys, model).activation = Activation::kClampedSwiglu;
  return model;
}

}  // namespace packlane::models
