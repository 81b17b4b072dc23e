// Phi-3, Phi-3.5 and Phi-4.
#include "models/families/families.h"

namespace packlane::models {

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
