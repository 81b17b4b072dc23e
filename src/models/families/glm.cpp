// ChatGLM and GLM-4.
#include "models/families/families.h"

namespace packlane::models {

Description describe_chatglm(Keys& keys) {
  Description model = describe_plain_llama(keys);
  model.feed_forward.gate = FeedForwardSettings::Gate::kInUp;
  return model;
}

Description describe_glm4(Keys& keys) {
  Description model = describe_chatglm(keys);
  model.add_post_norms();
  // The converter reorders the rows of the models that also take images.
  if (keys.has("rope.dimension_sections")) {
    model.attention.rope.value().pairs = RopePairs::kHalves;
  }
  return model;
}

Description describe_glm4moe(Keys& keys) {
  Description model = describe_qwen2(keys);
  model.norms.before_feed_forward = "post_attention_norm";
  if (keys.has_tensor("blk.0.attn_q_norm.weight")) {
    model.add_query_key_norm();
  }
  add_experts(keys, model, {.is_sigmoid = true, .normalizes = false});
  return model;
}

}  // namespace packlane::models
