// GPT-2: layer norms, a table of positions, and no gate.
#include "models/families/families.h"

namespace packlane::models {

Description describe_gpt2(Keys& keys) {
  Description model = read_shared_keys(keys, NormSettings::Kind::kLayer);
  model.feed_forward.activation = Activation::kGeluTanh;
  model.feed_forward.gate = FeedForwardSettings::Gate::kNone;
  model.has_position_table = true;
  return model;
}

}  // namespace packlane::models
