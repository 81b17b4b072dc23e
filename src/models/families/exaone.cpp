// EXAONE 4 and later. A model with windows rotates only in them.
#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {

Description describe_exaone4(Keys& keys) {
  constexpr size_t kLayersOf32b = 64;
  Description model = describe_qwen3(keys);
  model.norms = {"", "post_attention_norm", "", "post_ffw_norm"};
  if (model.layers.size() == kLayersOf32b) {
    place_windows(keys, model, keys.count("attention.sliding_window", kMaxContext, 4096), 4);
    model.rotate_only_in_windows();
  }
  return model;
}

Description describe_exaone_moe(Keys& keys) {
  Description model = describe_qwen3(keys);
  place_windows(keys, model, read_window(keys), 4);
  model.rotate_only_in_windows();
  ExpertSettings& experts = add_experts(keys, model, {.is_sigmoid = true, .normalizes = false});
  experts.shared_width = experts.shared_width > 0 ? experts.shared_width : experts.inner_width;
  return model;
}

}  // namespace packlane::models
