// Cohere's models: attention and the feed-forward network side by side, after one layer norm.
#include "models/families/families.h"

namespace packlane::models {

Description describe_command_r(Keys& keys) {
  Description model = read_rotary_model(keys, RopePairs::kAdjacent, NormSettings::Kind::kLayer);
  model.norm.parameters = NormSettings::Parameters::kOptionalBias;
  model.share_one_norm();
  if (keys.has_tensor("blk.0.attn_q_norm.weight")) {
    model.add_query_key_norm(QueryKeyNorm::Extent::kOwnHead);
  }
  model.logit_scale = keys.multiplier("logit_scale", 1);
  return model;
}

Description describe_cohere2(Keys& keys) {
  Description model = describe_command_r(keys);
  place_windows(keys, model, read_window(keys), 4);
  model.rotate_only_in_windows();
  return model;
}

}  // namespace packlane::models
