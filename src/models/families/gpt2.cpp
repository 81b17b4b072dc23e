// GPT-2: layer norms, a table of positions, and no gate.
#include "models/families/families.h"
#include "packlane/tensor/layers.h"

namespace packlane::models {

TransformerDescription describe_gpt2(Keys& keys) {
  TransformerDescription model = read_shared_keys(keys, NormSettings::Kind::kLayer);
  model.feed_forward.activation = gelu_tanh;
  model.feed_forward.gate = FeedForwardSettings::Gate::kNone;
  return model;
}

}  // namespace packlane::models
