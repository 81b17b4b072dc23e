// Ai2's models.
#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {

Description describe_olmo(Keys& keys) {
  Description model = read_rotary_model(keys, RopePairs::kAdjacent, NormSettings::Kind::kLayer);
  model.norm.parameters = NormSettings::Parameters::kNone;
  model.attention.clamp = keys.number("attention.clamp_kqv", 0);
  return model;
}

Description describe_olmo2(Keys& keys) {
  Description model = describe_qwen2(keys);
  model.add_query_key_norm(QueryKeyNorm::Extent::kRow);
  model.norms = {"", "post_attention_norm", "", "post_ffw_norm"};
  place_windows(keys, model, keys.count_or_zero("attention.sliding_window", kMaxContext, 0), 4);
  remove_scaling(add_window_rope(keys, model, model.attention.rope.value().base));
  return model;
}

Description describe_olmoe(Keys& keys) {
  Description model = describe_qwen2(keys);
  model.add_query_key_norm(QueryKeyNorm::Extent::kRow);
  add_experts(keys, model, {.normalizes = false});
  return model;
}

}  // namespace packlane::models
