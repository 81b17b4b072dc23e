// Qwen 1 to 3, and the models that differ little from them. Their biases need no mention, as every
// projection may have one. The models for images rotate by three positions, which are equal for
// text.
#include "models/blocks/recurrent.h"
#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {
namespace {

/// Without a key for their width, the used experts share the model's.
ExpertSettings& add_qwen_experts(Keys& keys, Description& model, const RoutingOptions& usual) {
  ExpertSettings& experts = add_experts(keys, model, usual);
  if (keys.number("expert_feed_forward_length", 0) == 0) {
    experts.inner_width = std::max<int64_t>(1, experts.inner_width / experts.routing.used);
  }
  return experts;
}

void add_gated_shared_expert(ExpertSettings& experts, const Description& model) {
  experts.shared_width =
      experts.shared_width > 0 ? experts.shared_width : model.feed_forward.inner_width;
  experts.gates_shared = true;
}

/// The files of Qwen3.5 have their value heads in another order than those of Qwen3-Next.
Description read_delta_net_model(Keys& keys, bool tiles_key_heads) {
  Description model = describe_qwen2(keys);
  model.add_query_key_norm();
  model.attention.gate = AttentionSettings::Gate::kInQueries;
  model.norms.before_feed_forward = "post_attention_norm";
  const DeltaNet delta_net = {StateSpaceSizes(keys), model.norm.epsilon, tiles_key_heads};
  const std::vector<double> flags =
      keys.per_layer("attention.recurrent_layers", model.layers.size());
  const size_t period = keys.count("full_attention_interval", kMaxLayers, 4);
  if (model.prediction_layers > 0) {
    model.prediction_layer = model.layers.back();
  }
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    if (flags.empty() ? (layer + 1) % period != 0 : flags[layer] != 0) {
      model.layers[layer].mixer = delta_net;
    }
  }
  return model;
}

}  // namespace

Description describe_qwen2(Keys& keys) {
  return read_rotary_model(keys, RopePairs::kHalves);
}

Description describe_qwen(Keys& keys) {
  Description model = describe_qwen2(keys);
  // The key counts the gate too.
  for (LayerDescription& layer : model.layers) {
    layer.feed_forward_width /= 2;
  }
  return model;
}

Description describe_qwen2moe(Keys& keys) {
  Description model = describe_qwen2(keys);
  add_gated_shared_expert(add_qwen_experts(keys, model, {.normalizes = false}), model);
  return model;
}

Description describe_qwen3(Keys& keys) {
  Description model = describe_qwen2(keys);
  model.add_query_key_norm();
  if (keys.number("pooling_type", 0) != 0 || keys.has_tensor("cls.output.weight")) {
    // A reranker's labels are the tokens "yes" and "no".
    model.pooling = "last";
    model.classifier.has_softmax = true;
    read_pooling(keys, model);
    keys.count_or_zero("embedding_length_out", kMaxWidth, 0);
  }
  return model;
}

Description describe_qwen3moe(Keys& keys) {
  Description model = describe_qwen3(keys);
  add_qwen_experts(keys, model, {});
  return model;
}

Description describe_qwen35(Keys& keys) {
  return read_delta_net_model(keys, true);
}

Description describe_qwen35moe(Keys& keys) {
  Description model = describe_qwen35(keys);
  add_gated_shared_expert(add_qwen_experts(keys, model, {}), model);
  return model;
}

Description describe_qwen3next(Keys& keys) {
  Description model = read_delta_net_model(keys, false);
  add_gated_shared_expert(add_qwen_experts(keys, model, {}), model);
  return model;
}

Description describe_seed_oss(Keys& keys) {
  Description model = describe_qwen2(keys);
  model.norms.before_feed_forward = "post_attention_norm";
  return model;
}

Description describe_mellum(Keys& keys) {
  Description model = describe_qwen3moe(keys);
  place_windows(keys, model, keys.count_or_zero("attention.sliding_window", kMaxContext, 0), 4);
  remove_scaling(add_window_rope(keys, model, model.attention.rope.value().base));
  return model;
}

Description describe_dots1(Keys& keys) {
  Description model = describe_qwen3(keys);
  add_experts(keys, model, {.is_sigmoid = true, .normalizes = false});
  return model;
}

}  // namespace packlane::models
