// Llama 2 and 3, Mistral, TinyLlama, SmolLM2. The rows of Q and K are stored in the order that
// rotates adjacent pairs.
#include "base/text.h"
#include "models/families.h"
#include "packlane/tensor/layers.h"

namespace packlane::models {
namespace {

/// Keys that llama files carry although they ask for nothing.
void accept_idle_llama_keys(Keys& keys, int64_t trained_context) {
  keys.ignore("tensor_data_layout");
  // No layer norm uses it.
  keys.ignore("attention.layer_norm_epsilon");
  for (const char* name : {"expert_count", "expert_used_count", "expert_shared_count",
                           "expert_group_count", "expert_group_used_count"}) {
    keys.require(name, 0, "models with experts are not supported yet");
  }
  keys.require("pooling_type", 0, "embedding models are not supported yet");
  const double window = keys.number("attention.sliding_window", 0);
  if (window > 0 && window < static_cast<double>(trained_context)) {
    keys.refuse("attention.sliding_window", "a window within the context is not supported yet");
  }
}

}  // namespace

TransformerDescription describe_llama(Keys& keys) {
  TransformerDescription model = read_shared_keys(keys);
  accept_idle_llama_keys(keys, model.trained_context);
  const int64_t head_size = model.attention.head_size;
  keys.require("rope.dimension_count", static_cast<double>(head_size),
               text("it must equal the head size, ", head_size));
  model.rope = read_rope_settings(keys, head_size, model.trained_context);
  model.activation = silu;
  return model;
}

}  // namespace packlane::models
