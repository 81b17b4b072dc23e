// Gemma 2 and the text model of Gemma 3. The files' norm weights already include the added 1.
#include <cmath>

#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {
namespace {

/// No key says that the 27B models scale their scores differently. Their depth gives them away.
Description read_gemma(Keys& keys, size_t layers_of_27b) {
  Description model = read_rotary_model(keys, RopePairs::kHalves, 1e-6);
  model.add_post_norms();
  model.feed_forward.activation = Activation::kGeluTanh;
  model.embedding_scale = std::sqrt(static_cast<double>(model.width));
  if (model.layers.size() == layers_of_27b) {
    const int64_t width_per_head = model.width / model.attention.heads;
    if (width_per_head == 0) {
      keys.refuse("attention.head_count", "it must not exceed the embedding length");
    }
    model.attention.options.scale = 1 / std::sqrt(static_cast<double>(width_per_head));
  }
  return model;
}

/// The pattern is a flag for each layer, or a period whose last layer has no window. With a period
/// of 0, every layer has one.
void place_windows(Keys& keys, int64_t window, int64_t usual_period,
                   std::vector<LayerDescription>& layers) {
  constexpr std::string_view kKey = "attention.sliding_window_pattern";
  const std::vector<double> flags = keys.per_layer(kKey, layers.size());
  const int64_t period = flags.empty() ? keys.count_or_zero(kKey, kMaxLayers, usual_period) : 0;
  for (int64_t layer = 0; layer < std::ssize(layers); ++layer) {
    const bool ends_period = period != 0 && (layer + 1) % period == 0;
    const bool has_window = flags.empty() ? !ends_period : flags[layer] != 0;
    layers[layer].window = has_window ? window : 0;
  }
}

/// Ollama's converter has its own names for the rope bases, and keeps the vision tower in the file.
bool is_from_ollama(const Keys& keys) {
  return keys.has("rope.global.freq_base") || keys.has("rope.local.freq_base") ||
         keys.has("mm.tokens_per_image") || keys.has("vision.block_count");
}

void correct_ollama_keys(const Keys& keys, Description& model) {
  // It writes Gemma 2's cap, which no Gemma 3 has.
  model.logit_soft_cap = 0;
  // From 4B on, the layers without a window stretch their positions by 8. It may not say so.
  const size_t layers = model.layers.size();
  const bool is_long =
      layers == 34 || layers == 48 || layers == 62 || model.trained_context >= 131072;
  if (is_long && !keys.has("rope.scaling.factor") && !keys.has("rope.scaling.type")) {
    model.attention.rope.value().factor = 8;
  }
}

}  // namespace

Description describe_gemma2(Keys& keys) {
  Description model = read_gemma(keys, 46);
  place_windows(keys, keys.count("attention.sliding_window", kMaxContext, 4096), 2, model.layers);
  RopeSettings& window_rope = model.window_rope.emplace(model.attention.rope.value());
  window_rope.base = read_rope_base(keys, "rope.freq_base_swa", window_rope.base);
  model.attention.options.soft_cap = keys.number("attn_logit_softcapping", 50);
  model.logit_soft_cap = keys.number("final_logit_softcapping", 30);
  return model;
}

Description describe_gemma3(Keys& keys) {
  Description model = read_gemma(keys, 62);
  place_windows(keys, keys.count_or_zero("attention.sliding_window", kMaxContext, 0), 6,
                model.layers);
  RopeSettings& rope = model.attention.rope.value();
  rope.base =
      read_rope_base(keys, "rope.freq_base", read_rope_base(keys, "rope.global.freq_base", 1e6));
  RopeSettings& window_rope = model.window_rope.emplace(rope);
  window_rope.base = read_rope_base(keys, "rope.freq_base_swa",
                                    read_rope_base(keys, "rope.local.freq_base", 10000));
  window_rope.factor = 1;
  model.attention.head_norm_epsilon = model.norm.epsilon;
  model.may_hold_vision_tower = true;
  model.logit_soft_cap = keys.number("final_logit_softcapping", 0);
  if (is_from_ollama(keys)) {
    correct_ollama_keys(keys, model);
  }
  return model;
}

}  // namespace packlane::models
