// DeepSeek, and the mixtures of experts that follow its design.
#include <cmath>

#include "models/blocks/latent_attention.h"
#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {
namespace {

LatentAttention read_latent_attention(Keys& keys, const Description& model) {
  LatentAttention attention = {
      .heads = model.attention.heads,
      .query_rank = keys.count_or_zero("attention.q_lora_rank", kMaxWidth, 0),
      .latent_size = keys.count("attention.kv_lora_rank", kMaxHeadSize),
      .key_size = keys.count("attention.key_length_mla", kMaxHeadSize, model.attention.key_size),
      .value_size =
          keys.count("attention.value_length_mla", kMaxHeadSize, model.attention.value_size),
      .norm = model.norm,
      .rope = model.attention.rope.value(),
      .temperature = {keys.number("attention.temperature_scale", 0),
                      keys.count("attention.temperature_length", kMaxContext, kMaxContext)}};
  if (attention.rope.rotated_size >= attention.key_size) {
    keys.refuse("rope.dimension_count",
                text("it must be less than the size of a key, ", attention.key_size));
  }
  attention.scale = 1 / std::sqrt(static_cast<double>(attention.key_size));
  if (std::optional<YarnSettings>& yarn = attention.rope.yarn; yarn && yarn->log_multiplier != 0) {
    // The file has a tenth of the multiplier. Its gain goes to whole heads, and none to the rope.
    attention.scale *= std::pow(yarn_gain(attention.rope.factor, 10 * yarn->log_multiplier), 2);
    yarn->log_multiplier = 1;
  }
  return attention;
}

}  // namespace

Description describe_deepseek(Keys& keys) {
  Description model = describe_plain_llama(keys);
  add_experts(keys, model, {.normalizes = false});
  return model;
}

Description describe_deepseek2(Keys& keys) {
  Description model = describe_plain_llama(keys);
  const LatentAttention attention = read_latent_attention(keys, model);
  for (LayerDescription& layer : model.layers) {
    layer.mixer = attention;
  }
  // The first files of GLM-4.7-Flash do not name their gating. Only the sigmoid comes with a bias.
  const bool has_bias = keys.has_tensor(text("blk.", model.layers.size() - 1, ".exp_probs_b.bias"));
  RoutingOptions& routing =
      add_experts(keys, model, {.is_sigmoid = has_bias, .normalizes = false}).routing;
  routing.group_leaders = routing.is_sigmoid ? 2 : 1;
  return model;
}

Description describe_bailingmoe2(Keys& keys) {
  Description model = describe_qwen3(keys);
  ExpertSettings& experts = add_experts(keys, model, {.normalizes = false});
  // The stated width is that of one shared expert.
  experts.shared_width =
      keys.count_or_zero("expert_shared_count", kMaxExperts, 0) *
      keys.count("expert_shared_feed_forward_length", kMaxWidth, experts.inner_width);
  return model;
}

Description describe_minimax_m2(Keys& keys) {
  Description model = describe_qwen2(keys);
  model.add_query_key_norm(QueryKeyNorm::Extent::kRow);
  add_experts(keys, model, {.is_sigmoid = true});
  return model;
}

}  // namespace packlane::models
