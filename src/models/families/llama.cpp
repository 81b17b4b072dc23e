// Llama 2 and 3, Mistral, Mixtral, TinyLlama and SmolLM. The rows of Q and K are stored in the
// order that rotates adjacent pairs.
#include "base/text.h"
#include "models/families/families.h"

namespace packlane::models {

Description describe_llama(Keys& keys) {
  Description model = read_rotary_model(keys, RopePairs::kAdjacent);
  keys.require("rope.dimension_count", static_cast<double>(model.attention.key_size),
               text("it must equal the head size, ", model.attention.key_size));
  model.experts = read_expert_settings(keys, model.feed_forward.inner_width, ExpertWidth::kWhole);
  apply_stated_window(keys, model);
  return model;
}

Description describe_smollm3(Keys& keys) {
  constexpr size_t kUnrotatedPeriod = 4;
  Description model = read_rotary_model(keys, RopePairs::kAdjacent);
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    model.layers[layer].rotates = (layer + 1) % kUnrotatedPeriod != 0;
  }
  return model;
}

}  // namespace packlane::models
