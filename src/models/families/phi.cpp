// Microsoft's Phi models.
#include "models/families/families.h"

namespace packlane::models {

Description describe_phi2(Keys& keys) {
  Description model = describe_starcoder2(keys);
  model.share_one_norm();
  return model;
}

Description describe_phi3(Keys& keys) {
  Description model = read_rotary_model(keys, RopePairs::kHalves);
  model.feed_forward.gate = FeedForwardSettings::Gate::kInUp;
  // The first files of Phi-3 mini 4k and medium 4k do not state their window.
  const size_t layers = model.layers.size();
  const bool is_phi3_4k = model.trained_context == 4096 && (layers == 32 || layers == 40);
  apply_stated_window(keys, model, is_phi3_4k ? 2047 : 0);
  return model;
}

}  // namespace packlane::models
