// Qwen 1.5 to 3. The biases of Qwen2 need no mention, as every projection may have one.
#include "models/families/families.h"

namespace packlane::models {

Description describe_qwen2(Keys& keys) {
  return read_rotary_model(keys, RopePairs::kHalves);
}

Description describe_qwen3(Keys& keys) {
  Description model = describe_qwen2(keys);
  model.attention.head_norm_epsilon = model.norm.epsilon;
  return model;
}

Description describe_qwen3moe(Keys& keys) {
  Description model = describe_qwen3(keys);
  model.experts = read_expert_settings(keys, model.feed_forward.inner_width, ExpertWidth::kOwnKey);
  return model;
}

}  // namespace packlane::models
