#include "models/transformer.h"

#include <cmath>

#include "base/text.h"
#include "models/limits.h"
#include "packlane/tensor/layers.h"

namespace packlane::models {
namespace {

struct TransformerLayer {
  /// All that follows the attention.
  [[nodiscard]] Tensor finish(const Tensor& input, const Tensor& attended) const {
    const Tensor x = input + attention.project(attended);
    return x + feed_forward(feed_forward_norm(x));
  }

  RmsNorm attention_norm;
  SelfAttention attention;
  RmsNorm feed_forward_norm;
  GatedFeedForward feed_forward;
};

std::vector<TransformerLayer> take_layers(const TransformerDescription& model, Weights& weights) {
  std::vector<TransformerLayer> layers;
  layers.reserve(model.layers);
  for (int64_t index = 0; index < model.layers; ++index) {
    const std::string prefix = text("blk.", index, ".");
    layers.push_back({
        RmsNorm(weights, prefix + "attn_norm", model.width, model.norm_epsilon),
        SelfAttention(weights, prefix, model.width, model.attention),
        RmsNorm(weights, prefix + "ffn_norm", model.width, model.norm_epsilon),
        GatedFeedForward(weights, prefix, model.width, model.feed_forward_width, model.activation),
    });
  }
  return layers;
}

class Transformer final : public Decoder {
 public:
  Transformer(const std::string& architecture, const TransformerDescription& model,
              Weights& weights)
      : embedding_(weights.take_token_table("token_embd.weight", model.width)),
        rope_(model.rope, weights),
        layers_(take_layers(model, weights)),
        output_norm_(weights, "output_norm", model.width, model.norm_epsilon),
        head_(weights.take_if_present("output.weight", embedding_.shape()).value_or(embedding_)),
        shape_{.architecture = architecture,
               .layers = model.layers,
               .width = model.width,
               .kv_heads = model.attention.kv_heads,
               .head_size = model.attention.head_size,
               .vocabulary = embedding_.size(0),
               .trained_context = model.trained_context,
               .hidden_widths = {model.width, model.attention.heads * model.attention.head_size}} {}

  [[nodiscard]] const DecoderShape& shape() const override { return shape_; }

  [[nodiscard]] Tensors hidden(const Tensor& tokens, const Tensor& span,
                               std::vector<KvCache>& caches) const override {
    if (caches.size() != layers_.size()) {
      fail("a model of ", layers_.size(), " layers cannot run with ", caches.size(), " caches");
    }
    Tensor x = gather(embedding_, valid_rows(tokens, span));
    const RotaryAngles angles = rope_.angles(tokens.size(0), span);
    for (size_t index = 0;; ++index) {
      const TransformerLayer& layer = layers_[index];
      const Tensor attended =
          layer.attention.attend(layer.attention_norm(x), angles, span, caches[index]);
      if (index + 1 == layers_.size()) {
        return {x, attended};
      }
      x = layer.finish(x, attended);
    }
  }

  [[nodiscard]] Tensor logits(const Tensors& hidden) const override {
    return linear(output_norm_(layers_.back().finish(hidden[0], hidden[1])), head_);
  }

 private:
  Tensor embedding_;
  Rope rope_;
  std::vector<TransformerLayer> layers_;
  RmsNorm output_norm_;
  /// The embedding again if the model has no head of its own.
  Tensor head_;
  DecoderShape shape_;
};

AttentionSettings read_attention_settings(Keys& keys, int64_t width) {
  const int64_t heads = keys.count("attention.head_count", kMaxHeads);
  const int64_t kv_heads = keys.count("attention.head_count_kv", kMaxHeads, heads);
  if (heads % kv_heads != 0) {
    keys.refuse("attention.head_count_kv", text("it must divide the ", heads, " heads"));
  }
  const int64_t head_size = keys.count("attention.key_length", kMaxHeadSize, width / heads);
  if (head_size == 0 || head_size > kMaxHeadSize || head_size % 2 != 0) {
    keys.refuse("attention.key_length",
                text("heads must have an even size from 2 to ", kMaxHeadSize, ", not ", head_size));
  }
  keys.require("attention.value_length", static_cast<double>(head_size),
               text("it must equal the size of a key, ", head_size));
  keys.require("attention.causal", 1, "only causal attention is supported");
  return {heads, kv_heads, head_size, 1 / std::sqrt(static_cast<double>(head_size))};
}

}  // namespace

TransformerDescription read_shared_keys(Keys& keys) {
  TransformerDescription model;
  model.layers = keys.count("block_count", kMaxLayers);
  model.width = keys.count("embedding_length", kMaxWidth);
  model.feed_forward_width = keys.count("feed_forward_length", kMaxWidth);
  model.trained_context = keys.count("context_length", kMaxContext);
  model.norm_epsilon = keys.number("attention.layer_norm_rms_epsilon");
  model.attention = read_attention_settings(keys, model.width);
  // The embedding's rows say the same.
  keys.ignore("vocab_size");
  return model;
}

std::unique_ptr<Decoder> make_transformer(const std::string& architecture,
                                          const TransformerDescription& description,
                                          Weights& weights) {
  return std::make_unique<Transformer>(architecture, description, weights);
}

}  // namespace packlane::models
