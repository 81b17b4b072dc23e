#include "models/transformer.h"

#include <functional>

#include "base/text.h"
#include "packlane/tensor/layers.h"
#include "ops/nn/slots.h"

namespace packlane::models {
namespace {

using Block = std::function<Tensor(const Tensor&)>;

Tensor scaled_by(const Tensor& x, double factor) {
  return factor == 1 ? x : x * factor;
}

/// Adds a block's output to the residual stream.
class Residual {
 public:
  Residual(const TransformerDescription& model, Weights& weights, const std::string& norm_stem)
      : scale_(model.residual_scale) {
    if (model.has_post_norms) {
      norm_.emplace(weights, norm_stem, model.width, model.norm);
    }
  }

  Tensor operator()(const Tensor& stream, const Tensor& output) const {
    return stream + scaled_by(norm_ ? (*norm_)(output) : output, scale_);
  }

 private:
  std::optional<Norm> norm_;
  double scale_;
};

struct TransformerLayer {
  /// All that follows the attention.
  [[nodiscard]] Tensor finish(const Tensor& input, const Tensor& attended) const {
    const Tensor x = after_attention(input, attention.project(attended));
    return after_feed_forward(x, feed_forward(feed_forward_norm(x)));
  }

  LayerDescription description;
  Norm attention_norm;
  SelfAttention attention;
  Residual after_attention;
  Norm feed_forward_norm;
  Block feed_forward;
  Residual after_feed_forward;
};

Block take_feed_forward(const TransformerDescription& model, Weights& weights,
                        const std::string& prefix) {
  if (!model.experts) {
    return FeedForward(weights, prefix, model.width, model.feed_forward);
  }
  ExpertFeedForward experts(weights, prefix, model.width, *model.experts);
  if (model.shared_expert_width == 0) {
    return experts;
  }
  const FeedForward shared(weights, prefix, model.width, {model.shared_expert_width, silu},
                           "_shexp");
  return [experts, shared](const Tensor& x) {
    const Tensor chosen = experts(x);
    return chosen + shared(x);
  };
}

std::vector<TransformerLayer> take_layers(const TransformerDescription& model, Weights& weights) {
  std::vector<TransformerLayer> layers;
  layers.reserve(model.layers.size());
  for (const LayerDescription& layer : model.layers) {
    const std::string prefix = text("blk.", layers.size(), ".");
    AttentionSettings attention = model.attention;
    attention.options.window = layer.window;
    layers.push_back({
        layer,
        Norm(weights, prefix + "attn_norm", model.width, model.norm),
        SelfAttention(weights, prefix, model.width, attention),
        Residual(model, weights, prefix + "post_attention_norm"),
        Norm(weights, prefix + "ffn_norm", model.width, model.norm),
        take_feed_forward(model, weights, prefix),
        Residual(model, weights, prefix + "post_ffw_norm"),
    });
  }
  return layers;
}

class Transformer final : public Decoder {
 public:
  Transformer(const std::string& architecture, const TransformerDescription& model,
              Weights& weights)
      : model_(model),
        embedding_(weights.take_token_table("token_embd.weight", model.width,
                                            model.may_hold_vision_tower ? 1 : 0)),
        layers_(take_layers(model, weights)),
        output_norm_(weights, "output_norm", model.width, model.norm),
        head_(weights.take_if_present("output.weight", embedding_.shape()).value_or(embedding_),
              weights, "output"),
        shape_{.architecture = architecture,
               .layers = std::ssize(model.layers),
               .width = model.width,
               .kv_heads = model.attention.kv_heads,
               .head_size = model.attention.head_size,
               .vocabulary = embedding_.size(0),
               .trained_context = model.trained_context,
               .hidden_widths = {model.width, model.attention.heads * model.attention.head_size}} {
    if (model.rope) {
      rope_.emplace(weights, model.rope->rotated_size);
    } else {
      position_table_ = weights.take("position_embd.weight", {model.trained_context, model.width});
    }
  }

  [[nodiscard]] const DecoderShape& shape() const override { return shape_; }

  [[nodiscard]] Tensors hidden(const Tensor& tokens, const Tensor& span,
                               std::vector<KvCache>& caches) const override {
    if (caches.size() != layers_.size()) {
      fail("a model of ", layers_.size(), " layers cannot run with ", caches.size(), " caches");
    }
    Tensor x = scaled_by(gather(embedding_, valid_rows(tokens, span)), model_.embedding_scale);
    const Tensor positions = row_positions(span, tokens.size(0));
    if (position_table_) {
      x = x + gather(*position_table_, valid_rows(positions, span));
    }
    const int64_t context = caches[0].keys.size(1);
    const std::optional<RotaryAngles> angles = angles_of(model_.rope, positions, context);
    const std::optional<RotaryAngles> window_angles =
        angles_of(model_.window_rope, positions, context);
    for (size_t index = 0;; ++index) {
      const TransformerLayer& layer = layers_[index];
      const auto& own_angles =
          layer.description.window > 0 && window_angles ? window_angles : angles;
      const Tensor attended = layer.attention.attend(
          layer.attention_norm(x), layer.description.rotates ? own_angles : std::nullopt, span,
          caches[index]);
      if (index + 1 == layers_.size()) {
        return {x, attended};
      }
      x = layer.finish(x, attended);
    }
  }

  [[nodiscard]] Tensor logits(const Tensors& hidden) const override {
    const Tensor scores = head_(output_norm_(layers_.back().finish(hidden[0], hidden[1])));
    return soft_capped(scaled_by(scores, model_.logit_scale), model_.logit_soft_cap);
  }

 private:
  [[nodiscard]] std::optional<RotaryAngles> angles_of(const std::optional<RopeSettings>& settings,
                                                      const Tensor& positions,
                                                      int64_t context) const {
    if (!settings || !rope_) {
      return std::nullopt;
    }
    return rope_->angles(*settings, positions, context);
  }

  TransformerDescription model_;
  Tensor embedding_;
  std::optional<Tensor> position_table_;
  std::optional<Rope> rope_;
  std::vector<TransformerLayer> layers_;
  Norm output_norm_;
  /// Its weight is the embedding again if the model has no head of its own.
  Projection head_;
  DecoderShape shape_;
};

}  // namespace

std::unique_ptr<Decoder> make_transformer(const std::string& architecture,
                                          const TransformerDescription& description,
                                          Weights& weights, std::optional<int64_t> context) {
  if (!description.rope && context && *context > description.trained_context) {
    fail("a context of ", *context, " tokens is longer than the ", description.trained_context,
         " positions of tensor 'position_embd.weight'");
  }
  return std::make_unique<Transformer>(architecture, description, weights);
}

}  // namespace packlane::models
