// Phi-3, Phi-3.5 and Phi-4.
#include "models/families.h"

namespace packlane::models {

TransformerDescription describe_phi3(Keys& keys) {
  TransformerDescription model = read_rotary_model(keys, RopePairs::kHalves);
  model.feed_forward.gate = FeedForwardSettings::Gate::kInUp;
  // Converters have written unreliable values, so llama.cpp runs every such file without a window.
  keys.ignore("attention.sliding_window");
  return model;
}

}  // namespace packlane::models
