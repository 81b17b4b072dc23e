// The Gemmas, for text. The files' norm weights already include any added 1.
#include <cmath>

#include "models/blocks/gemma4.h"
#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {
namespace {

/// No key says that the 27B models scale their scores differently. Their depth gives them away.
Description read_gemma_with_post_norms(Keys& keys, size_t layers_of_27b) {
  Description model = describe_gemma(keys);
  model.add_post_norms();
  if (model.layers.size() == layers_of_27b) {
    const int64_t width_per_head = model.width / model.attention.heads;
    if (width_per_head == 0) {
      keys.refuse("attention.head_count", "it must not exceed the embedding length");
    }
    model.attention.options.scale = 1 / std::sqrt(static_cast<double>(width_per_head));
  }
  return model;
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

/// Windowed layers have heads of their own size. Each of the last layers reads the cache of the
/// last earlier layer of its kind.
void place_gemma4_attention(Keys& keys, Description& model) {
  const int64_t window_head =
      keys.count("attention.key_length_swa", kMaxHeadSize, model.attention.key_size);
  keys.require("attention.value_length_swa", static_cast<double>(window_head),
               "it must equal the size of a key");
  RopeSettings& rope = add_window_rope(keys, model, 10000);
  remove_scaling(rope);
  rope.rotated_size =
      keys.count("rope.dimension_count_swa", window_head, std::min(window_head, rope.rotated_size));
  if (rope.rotated_size % 2 != 0) {
    keys.refuse("rope.dimension_count_swa", "it must be even");
  }
  const auto layers = std::ssize(model.layers);
  const int64_t owners = layers - keys.count_or_zero("attention.shared_kv_layers", layers - 1, 0);
  std::map<int64_t, int64_t> owner_by_window;
  for (int64_t index = 0; index < layers; ++index) {
    LayerDescription& layer = model.layers[index];
    AttentionSettings attention = model.attention_of(layer);
    if (layer.kv_heads == 0) {
      keys.refuse("attention.head_count_kv", "a layer with attention needs heads");
    }
    if (layer.window > 0) {
      attention.key_size = attention.value_size = window_head;
    }
    if (index < owners) {
      owner_by_window[layer.window] = index;
    } else if (owner_by_window.contains(layer.window)) {
      attention.shared_cache = text("blk.", owner_by_window.at(layer.window), ".");
    } else {
      keys.refuse("attention.shared_kv_layers",
                  text("layer ", index, " has no earlier one of its kind to share with"));
    }
    layer.mixer = attention;
  }
}

}  // namespace

Description describe_gemma(Keys& keys) {
  Description model = read_rotary_model(keys, RopePairs::kHalves, NormSettings::Kind::kRms, 1e-6);
  model.feed_forward.activation = Activation::kGeluTanh;
  model.embedding_scale = std::sqrt(static_cast<double>(model.width));
  return model;
}

Description describe_gemma2(Keys& keys) {
  Description model = read_gemma_with_post_norms(keys, 46);
  place_windows(keys, model, keys.count("attention.sliding_window", kMaxContext, 4096), 2);
  add_window_rope(keys, model, model.attention.rope.value().base);
  model.attention.options.soft_cap = keys.number("attn_logit_softcapping", 50);
  model.logit_soft_cap = keys.number("final_logit_softcapping", 30);
  return model;
}

Description describe_gemma3(Keys& keys) {
  Description model = read_gemma_with_post_norms(keys, 62);
  place_windows(keys, model, keys.count_or_zero("attention.sliding_window", kMaxContext, 0), 6);
  model.attention.rope.value().base =
      read_rope_base(keys, "rope.freq_base", read_rope_base(keys, "rope.global.freq_base", 1e6));
  add_window_rope(keys, model, read_rope_base(keys, "rope.local.freq_base", 10000)).factor = 1;
  model.add_query_key_norm();
  model.may_hold_vision_tower = true;
  model.logit_soft_cap = keys.number("final_logit_softcapping", 0);
  if (is_from_ollama(keys)) {
    correct_ollama_keys(keys, model);
  }
  return model;
}

Description describe_gemma_embedding(Keys& keys) {
  Description model = describe_gemma3(keys);
  model.attention.options.bidirectional = true;
  keys.flag("attention.causal", false);
  // The stated window spans both directions.
  place_windows(keys, model, read_window(keys) / 2 + 1, 6);
  read_pooling(keys, model);
  keys.ignore_all("dense_");
  return model;
}

Description describe_gemma4(Keys& keys) {
  Description model = describe_gemma(keys);
  model.add_post_norms();
  model.add_query_key_norm();
  model.attention.options.scale = 1;
  model.attention.value_epsilon = model.norm.epsilon;
  model.logit_soft_cap = keys.number("final_logit_softcapping", 30);
  place_windows(keys, model, read_window(keys), 6);
  place_gemma4_attention(keys, model);

  const auto layers = std::ssize(model.layers);
  const PerLayerEmbedding embedding = {
      layers, keys.count_or_zero("embedding_length_per_layer_input", kMaxWidth, 0), model.norm};
  if (embedding.size > 0) {
    model.side_input = embedding;
  }
  add_experts_if_stated(keys, model);
  for (int64_t index = 0; index < layers; ++index) {
    LayerDescription& layer = model.layers[index];
    layer.epilogue = Gemma4Epilogue{embedding, index};
    if (model.experts && keys.has_tensor(text("blk.", index, ".ffn_gate_inp.weight"))) {
      model.experts->activation = Activation::kGeluTanh;
      layer.feed_forward = ExpertsBesideDense{
          {layer.feed_forward_width, Activation::kGeluTanh}, *model.experts, model.norm};
      layer.norms.emplace(model.norms).before_feed_forward = "";
    }
  }
  model.experts.reset();
  return model;
}

}  // namespace packlane::models
