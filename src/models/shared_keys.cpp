#include "models/shared_keys.h"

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

/// Layers without attention may state 0 heads. All others have the same number.
int64_t read_heads(Keys& keys, size_t layers) {
  constexpr std::string_view kKey = "attention.head_count";
  const std::vector<int64_t> counts = keys.counts(kKey, layers, kMaxHeads);
  const int64_t heads = std::ranges::max(counts);
  if (std::ranges::any_of(counts,
                          [heads](int64_t count) { return count != 0 && count != heads; })) {
    keys.refuse(kKey, "it must be the same in all layers that have attention");
  }
  return heads;
}

void require_sizes(Keys& keys, const Description& model, const LayerDescription& layer) {
  if (layer.has_mixer && !layer.mixer && (layer.kv_heads == 0 || model.attention.heads == 0)) {
    keys.refuse(model.attention.heads == 0 ? "attention.head_count" : "attention.head_count_kv",
                "a layer with attention needs heads");
  }
  if (layer.has_feed_forward && !layer.feed_forward && !(model.experts && layer.has_experts) &&
      layer.feed_forward_width == 0) {
    keys.refuse("feed_forward_length", "a feed-forward network needs a width");
  }
}

}  // namespace

Description read_shared_keys(Keys& keys, NormSettings::Kind norm, std::optional<double> epsilon) {
  Description model;
  const int64_t blocks = keys.count("block_count", kMaxLayers);
  model.prediction_layers = keys.count_or_zero("nextn_predict_layers", blocks - 1, 0);
  keys.allow_more_layers(model.prediction_layers);
  const size_t layers = blocks - model.prediction_layers;
  model.width = keys.count("embedding_length", kMaxWidth);
  model.trained_context = keys.count("context_length", kMaxContext);
  model.norm = {norm,
                keys.number(norm == NormSettings::Kind::kRms ? "attention.layer_norm_rms_epsilon"
                                                             : "attention.layer_norm_epsilon",
                            epsilon)};

  const int64_t heads = read_heads(keys, layers);
  const std::vector<int64_t> kv_heads =
      keys.has("attention.head_count_kv")
          ? keys.counts("attention.head_count_kv", layers, kMaxHeads)
          : keys.counts("attention.head_count", layers, kMaxHeads);
  const std::vector<int64_t> widths = keys.counts("feed_forward_length", layers, kMaxWidth, 0);
  for (size_t layer = 0; layer < layers; ++layer) {
    if (kv_heads[layer] != 0 && heads % kv_heads[layer] != 0) {
      keys.refuse("attention.head_count_kv", text("it must divide the ", heads, " heads"));
    }
    model.layers.push_back({.kv_heads = kv_heads[layer], .feed_forward_width = widths[layer]});
  }
  model.feed_forward = {std::ranges::max(widths)};
  if (heads > 0) {
    model.attention = read_attention_settings(keys, model.width, heads, std::ranges::max(kv_heads));
  }
  return model;
}

Description read_rotary_model(Keys& keys, RopePairs pairs, NormSettings::Kind norm,
                              std::optional<double> epsilon) {
  Description model = read_shared_keys(keys, norm, epsilon);
  if (model.attention.heads == 0) {
    keys.refuse("attention.head_count", "a model with attention needs heads");
  }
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

void place_windows(Keys& keys, Description& model, int64_t window, int64_t usual_period,
                   FullLayer full) {
  constexpr std::string_view kKey = "attention.sliding_window_pattern";
  const std::vector<double> flags = keys.per_layer(kKey, model.layers.size());
  const int64_t period = flags.empty() ? keys.count_or_zero(kKey, kMaxLayers, usual_period) : 0;
  for (int64_t layer = 0; layer < std::ssize(model.layers); ++layer) {
    const bool is_full = period != 0 && (layer + (full == FullLayer::kLast ? 1 : 0)) % period == 0;
    model.layers[layer].window = (flags.empty() ? !is_full : flags[layer] != 0) ? window : 0;
  }
}

int64_t read_window(Keys& keys) {
  return keys.count("attention.sliding_window", kMaxContext);
}

RopeSettings& add_window_rope(Keys& keys, Description& model, double usual_base) {
  RopeSettings& rope = model.window_rope.emplace(model.attention.rope.value());
  rope.base = read_rope_base(keys, "rope.freq_base_swa", usual_base);
  return rope;
}

ExpertSettings& add_experts(Keys& keys, Description& model, const RoutingOptions& usual) {
  const int64_t dense = keys.count_or_zero("leading_dense_block_count", kMaxLayers, 0);
  for (int64_t layer = 0; layer < std::ssize(model.layers); ++layer) {
    model.layers[layer].has_experts = layer >= dense;
  }
  return model.experts.emplace(read_expert_settings(keys, model.feed_forward.inner_width, usual));
}

void add_experts_if_stated(Keys& keys, Description& model) {
  if (keys.number("expert_count", 0) != 0) {
    add_experts(keys, model);
  }
}

void interleave_experts(Keys& keys, Description& model) {
  const int64_t period = keys.count("interleave_moe_layer_step", kMaxLayers);
  for (int64_t layer = 0; layer < std::ssize(model.layers); ++layer) {
    model.layers[layer].has_experts = model.layers[layer].has_experts && (layer + 1) % period == 0;
  }
}

void read_pooling(Keys& keys, Description& model) {
  constexpr std::array kNames = {"", "mean", "cls", "last"};
  constexpr int64_t kRank = 4;
  // Files from February 2024 have a flag instead, which asks for the mean.
  const int64_t type =
      keys.count_or_zero("pooling_type", kRank, keys.flag("pooling_layer", false) ? 1 : 0);
  if (type != kRank && !keys.has_tensor("cls.output.weight")) {
    model.task = Task::kEmbed;
    model.pooling = kNames.at(type);
    return;
  }
  // The family has put the pooling of its rerankers there.
  model.task = Task::kRank;
  if (const int64_t stated = keys.count_or_zero("classifier.pooling_type", kRank - 1, 0);
      stated != 0) {
    model.pooling = kNames.at(stated);
  }
  model.classifier.norm = model.norm;
  if (keys.has("classifier.activation")) {
    const bool is_tanh = keys.word("classifier.activation", "") == "tanh";
    model.classifier.activation =
        is_tanh
            ? std::nullopt
            : std::optional(read_activation(keys, "classifier.activation", Activation::kGeluErf));
  }
}

void require_consistent_keys(Keys& keys, const Description& model) {
  if (model.task == Task::kGenerate) {
    keys.require("pooling_type", 0, "embedding models of this architecture are not supported");
  }
  if (!model.attention.options.bidirectional) {
    keys.require("attention.causal", 1, "only causal attention is supported");
  }
  for (const LayerDescription& layer : model.layers) {
    require_sizes(keys, model, layer);
  }
  const auto require = [&keys](std::string_view name, int64_t size) {
    if (keys.is_unread(name)) {
      keys.require(name, static_cast<double>(size), text("only ", size, " is supported"));
    }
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
