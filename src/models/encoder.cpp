#include "models/encoder.h"

#include <array>

#include "base/text.h"
#include "models/limits.h"
#include "models/unread_keys.h"
#include "packlane/tensor/layers.h"

namespace packlane {
namespace {

constexpr std::string_view kBert = "bert";

std::string read_pooling(models::Keys& keys) {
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

Tensors pooled(const Tensor& x, const Tensor& span) {
  const Tensor count = slice(span, 0, 1, 2);
  // Padding rows may hold anything, NaN included.
  const Tensor valid = select(reshape(less(iota(x.size(0)), count), {-1, 1}), x, 0.0);
  const Tensor mean = reduce_sum(valid, {0}, true) / cast(count, DType::kF32);
  const Tensor first = slice(x, 0, 0, 1);
  const Tensor last = gather(x, count - 1);
  const Tensor vectors = concat({mean, first, last}, 0);
  const Tensor length = sqrt(reduce_sum(vectors * vectors, {1}, true));
  return {vectors, vectors / maximum(length, 1e-30)};
}

}  // namespace

struct Encoder::Description {
  Description(models::Keys& keys, const Metadata& metadata)
      : layers(keys.count("block_count", models::kMaxLayers)),
        width(keys.count("embedding_length", models::kMaxWidth)),
        positions(keys.count("context_length", models::kMaxContext)),
        token_types(models::Keys(metadata, "tokenizer.ggml")
                        .count("token_type_count", models::kMaxVocabulary)),
        norm{models::NormSettings::Kind::kLayer, keys.number("attention.layer_norm_epsilon")},
        attention(models::read_attention_settings(keys, width)),
        feed_forward{keys.count("feed_forward_length", models::kMaxWidth), gelu_tanh,
                     models::FeedForwardSettings::Gate::kNone},
        pooling(read_pooling(keys)) {
    attention.options.bidirectional = keys.number("attention.causal", 0) == 0;
  }

  int64_t layers;
  int64_t width;
  int64_t positions;
  int64_t token_types;
  models::NormSettings norm;
  models::AttentionSettings attention;
  models::FeedForwardSettings feed_forward;
  std::string pooling;
};

bool is_encoder(const Metadata& metadata) {
  const auto entry = metadata.find("general.architecture");
  const auto* name = entry == metadata.end() ? nullptr : std::get_if<std::string>(&entry->second);
  return name != nullptr && *name == kBert;
}

Encoder Encoder::load(const ModelSource& source) {
  return within(source.path, [&] {
    models::Keys keys(*source.metadata, std::string(kBert));
    const Description model(keys, *source.metadata);
    models::check_unread_keys(keys, source);
    if (source.context.value_or(0) > model.positions) {
      keys.refuse("context_length",
                  text("the model has no positions for a context of ", *source.context, " tokens"));
    }
    models::Weights weights(source);
    Encoder encoder(model, weights);
    weights.refuse_untaken();
    return encoder;
  });
}

Encoder::Encoder(const Description& model, models::Weights& weights)
    : tokens_(weights.take_token_table("token_embd.weight", model.width)),
      positions_(weights.take("position_embd.weight", {model.positions, model.width})),
      token_types_(weights.take_if_present("token_types.weight", {model.token_types, model.width})),
      input_norm_(weights, "token_embd_norm", model.width, model.norm),
      pooling_(model.pooling),
      shape_{.architecture = std::string(kBert),
             .layers = model.layers,
             .width = model.width,
             .kv_heads = model.attention.kv_heads,
             .head_size = model.attention.head_size,
             .vocabulary = tokens_.size(0),
             .trained_context = model.positions} {
  for (int64_t index = 0; index < model.layers; ++index) {
    const std::string prefix = text("blk.", index, ".");
    layers_.push_back({
        models::SelfAttention(weights, prefix, model.width, model.attention),
        models::Norm(weights, prefix + "attn_output_norm", model.width, model.norm),
        models::FeedForward(weights, prefix, model.width, model.feed_forward),
        models::Norm(weights, prefix + "layer_output_norm", model.width, model.norm),
    });
  }
}

Tensors Encoder::embed(const Tensor& tokens, const Tensor& span,
                       std::vector<KvCache>& caches) const {
  Tensor x = gather(tokens_, valid_rows(tokens, span));
  if (token_types_) {
    // Every token belongs to the first sentence.
    x = x + gather(*token_types_, iota(1));
  }
  x = x + gather(positions_, valid_rows(iota(tokens.size(0)), span));
  x = valid_rows(input_norm_(x), span);
  for (size_t index = 0; index < layers_.size(); ++index) {
    const Layer& layer = layers_[index];
    const Tensor attended = layer.attention.attend(x, std::nullopt, span, caches.at(index));
    x = valid_rows(layer.attention_norm(x + layer.attention.project(attended)), span);
    x = valid_rows(layer.feed_forward_norm(x + layer.feed_forward(x)), span);
  }
  return pooled(x, span);
}

}  // namespace packlane
