// Llama and its close relatives. The rows of Q and K are stored in the order that rotates adjacent
// pairs.
#include <cmath>

#include "base/text.h"
#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {

Description describe_plain_llama(Keys& keys) {
  return read_rotary_model(keys, RopePairs::kAdjacent);
}

Description describe_llama(Keys& keys) {
  Description model = describe_plain_llama(keys);
  keys.require("rope.dimension_count", static_cast<double>(model.attention.key_size),
               text("it must equal the head size, ", model.attention.key_size));
  add_experts_if_stated(keys, model);
  apply_stated_window(keys, model);
  return model;
}

Description describe_llama4(Keys& keys) {
  constexpr int64_t kChunk = 8192;
  constexpr int64_t kExpertsOfMaverick = 128;
  Description model = describe_plain_llama(keys);
  ExpertSettings& experts = add_experts(keys, model);
  experts.weighs_input = true;
  experts.shared_width = experts.inner_width;
  interleave_experts(keys, model);
  // A stated window of 0 means that attention is not cut into chunks.
  const bool has_chunks = keys.number("attention.sliding_window", 1) != 0;
  place_windows(keys, model, kChunk, 4);
  model.rotate_only_in_windows();
  for (LayerDescription& layer : model.layers) {
    layer.window = has_chunks ? layer.window : 0;
    AttentionSettings attention = model.attention_of(layer);
    attention.options.is_chunked = layer.window > 0;
    if (!layer.rotates) {
      attention.temperature = {0.1, kChunk, 1};
    } else if (experts.count != kExpertsOfMaverick) {
      attention.query_key_norm = {
          {NormSettings::Kind::kRms, model.norm.epsilon, NormSettings::Parameters::kNone}};
    }
    layer.mixer = attention;
  }
  return model;
}

Description describe_mistral3(Keys& keys) {
  Description model = describe_llama(keys);
  model.attention.temperature = {
      keys.number("attention.temperature_scale", 0),
      std::max<int64_t>(1, std::llround(std::min<double>(
                               model.attention.rope.value().original_context, kMaxContext)))};
  return model;
}

Description describe_smollm3(Keys& keys) {
  constexpr size_t kUnrotatedPeriod = 4;
  Description model = describe_plain_llama(keys);
  for (size_t layer = 0; layer < model.layers.size(); ++layer) {
    model.layers[layer].rotates = (layer + 1) % kUnrotatedPeriod != 0;
  }
  return model;
}

Description describe_arcee(Keys& keys) {
  Description model = describe_plain_llama(keys);
  model.remove_gate(Activation::kReluSquared);
  return model;
}

Description describe_ernie4_5_moe(Keys& keys) {
  Description model = describe_plain_llama(keys);
  add_experts(keys, model);
  interleave_experts(keys, model);
  return model;
}

Description describe_muse_glimmer(Keys& keys) {
  Description model = describe_plain_llama(keys);
  model.input_norm = {NormSettings::Kind::kRms, model.norm.epsilon,
                      NormSettings::Parameters::kNone};
  model.add_post_norms();
  model.post_norm_epsilon = 1e-8;
  model.add_query_key_norm();
  model.attention.gate = AttentionSettings::Gate::kPerElement;
  place_windows(keys, model, read_window(keys), 4);
  add_window_rope(keys, model, model.attention.rope.value().base);
  model.rotate_only_in_windows();
  model.logit_scale = keys.number("logit_scale");
  model.logit_soft_cap = keys.number("final_logit_softcapping", 30);
  return model;
}

}  // namespace packlane::models
