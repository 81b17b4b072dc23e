// The models that normalise queries and keys after rotating them.
#include <cmath>

#include "models/families/families.h"

namespace packlane::models {

Description describe_hunyuan(Keys& keys) {
  Description model = describe_qwen2(keys);
  model.attention.query_key_norm = {.norm = model.norm, .follows_rope = true};
  const auto size = static_cast<double>(model.attention.key_size);
  model.attention.rope.value().base *=
      std::pow(keys.multiplier("rope.scaling.alpha", 1), size / std::max(1.0, size - 2));
  // A dense model may state one expert.
  if (keys.number("expert_count", 0) > 1) {
    add_experts(keys, model);
  }
  return model;
}

Description describe_hunyuan_moe(Keys& keys) {
  Description model = describe_hunyuan(keys);
  ExpertSettings& experts = add_experts(keys, model);
  experts.shared_width =
      experts.shared_width > 0 ? experts.shared_width : model.feed_forward.inner_width;
  return model;
}

Description describe_maincoder(Keys& keys) {
  Description model = describe_plain_llama(keys);
  model.attention.query_key_norm = {.norm = model.norm, .follows_rope = true};
  return model;
}

}  // namespace packlane::models
