#include "models/description.h"

#include <array>

#include "base/text.h"
#include "models/limits.h"

namespace packlane::models {
namespace {

/// llama.cpp does not read this key for these families, so it has to say what the family does.
void require_the_familys_rope_pattern(Keys& keys, const std::vector<LayerDescription>& layers) {
  constexpr std::string_view kKey = "attention.rope_pattern";
  const std::vector<double> pattern = keys.per_layer(kKey, layers.size());
  for (size_t layer = 0; layer < pattern.size(); ++layer) {
    if ((pattern[layer] != 0) != layers[layer].rotates) {
      keys.refuse(kKey, text("it disagrees with the architecture on whether layer ", layer,
                             " has a rotary embedding"));
    }
  }
}

}  // namespace

AttentionSettings Description::attention_of(const LayerDescription& layer) const {
  AttentionSettings settings = attention;
  settings.options.window = layer.window;
  if (layer.window > 0 && window_rope) {
    settings.rope = window_rope;
  }
  if (!layer.rotates) {
    settings.rope.reset();
  }
  return settings;
}

void Description::add_post_norms() {
  norms.after_mixer = "post_attention_norm";
  norms.after_feed_forward = "post_ffw_norm";
}

Description read_shared_keys(Keys& keys, NormSettings::Kind norm, std::optional<double> epsilon) {
  Description model;
  model.layers.resize(keys.count("block_count", kMaxLayers));
  model.width = keys.count("embedding_length", kMaxWidth);
  model.feed_forward = {keys.count("feed_forward_length", kMaxWidth)};
  model.trained_context = keys.count("context_length", kMaxContext);
  model.norm = {norm,
                keys.number(norm == NormSettings::Kind::kRms ? "attention.layer_norm_rms_epsilon"
                                                             : "attention.layer_norm_epsilon",
                            epsilon)};
  model.attention = read_attention_settings(keys, model.width);
  return model;
}

Description read_rotary_model(Keys& keys, RopePairs pairs, std::optional<double> epsilon) {
  Description model = read_shared_keys(keys, NormSettings::Kind::kRms, epsilon);
  model.attention.rope =
      read_rope_settings(keys, pairs, model.attention.key_size, model.trained_context);
  return model;
}

void apply_stated_window(Keys& keys, Description& model, int64_t fallback) {
  const int64_t window = keys.count_or_zero("attention.sliding_window", kMaxContext, fallback);
  for (LayerDescription& layer : model.layers) {
    layer.window = window < model.trained_context ? window : 0;
  }
}

std::string read_pooling(Keys& keys) {
  constexpr std::array kNames = {"", "mean", "cls", "last"};
  // Files from February 2024 have a flag instead, which asks for the mean.
  const double type = keys.number("pooling_type", keys.number("pooling_layer", 0));
  for (size_t index = 0; index < kNames.size(); ++index) {
    if (type == static_cast<double>(index)) {
      return kNames[index];
    }
  }
  keys.refuse("pooling_type", "only mean, cls and last pooling are supported, and no reranking");
}

void require_consistent_keys(Keys& keys, const Description& model) {
  if (model.task == Task::kGenerate) {
    keys.require("attention.causal", 1, "only causal attention is supported");
    keys.require("pooling_type", 0, "embedding models of this architecture are not supported");
  }
  const auto require = [&keys](std::string_view name, int64_t size) {
    keys.require(name, static_cast<double>(size), text("only ", size, " is supported"));
  };
  require("embedding_length_out", model.width);
  require("attention.key_length_swa", model.attention.key_size);
  require("attention.value_length_swa", model.attention.value_size);
  if (model.attention.rope) {
    require("rope.dimension_count_swa", model.attention.rope->rotated_size);
    require_the_familys_rope_pattern(keys, model.layers);
  }
}

}  // namespace packlane::models
