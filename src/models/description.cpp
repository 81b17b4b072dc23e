#include "models/description.h"

#include "base/text.h"
#include "models/limits.h"
#include "packlane/tensor/layers.h"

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

TransformerDescription read_shared_keys(Keys& keys, NormSettings::Kind norm) {
  TransformerDescription model;
  model.layers.resize(keys.count("block_count", kMaxLayers));
  model.width = keys.count("embedding_length", kMaxWidth);
  model.feed_forward = {keys.count("feed_forward_length", kMaxWidth), silu};
  model.trained_context = keys.count("context_length", kMaxContext);
  model.norm = {norm,
                keys.number(norm == NormSettings::Kind::kRms ? "attention.layer_norm_rms_epsilon"
                                                             : "attention.layer_norm_epsilon")};
  model.attention = read_attention_settings(keys, model.width);
  keys.require("attention.causal", 1, "only causal attention is supported");
  keys.require("pooling_type", 0, "embedding models of this architecture are not supported");
  return model;
}

TransformerDescription read_rotary_model(Keys& keys, RopePairs pairs) {
  TransformerDescription model = read_shared_keys(keys);
  model.rope = read_rope_settings(keys, pairs, model.attention.head_size, model.trained_context);
  return model;
}

void accept_idle_keys(Keys& keys, const TransformerDescription& model) {
  // The embedding's rows give the vocabulary, and only one kind of norm is in use.
  for (const char* name : {"vocab_size", "tensor_data_layout", "attention.layer_norm_epsilon",
                           "attention.layer_norm_rms_epsilon", "rope.scaling.finetuned"}) {
    keys.ignore(name);
  }
  for (const char* name :
       {"expert_count", "expert_used_count", "expert_shared_count", "expert_group_count",
        "expert_group_used_count", "nextn_predict_layers", "attn_logit_softcapping",
        "final_logit_softcapping", "attention.max_alibi_bias"}) {
    keys.ignore_if(name, 0);
  }
  keys.ignore_if("embedding_length_out", static_cast<double>(model.width));
  for (const char* name : {"attention.key_length_swa", "attention.value_length_swa"}) {
    keys.ignore_if(name, static_cast<double>(model.attention.head_size));
  }
  if (model.rope) {
    keys.ignore_if("rope.dimension_count_swa", static_cast<double>(model.rope->rotated_size));
    require_the_familys_rope_pattern(keys, model.layers);
  }
  if (constexpr std::string_view kKey = "attention.sliding_window"; keys.is_unread(kKey)) {
    const double window = keys.number(kKey);
    if (window > 0 && window < static_cast<double>(model.trained_context)) {
      keys.refuse(kKey, "a window within the context is not supported for this architecture");
    }
  }
}

}  // namespace packlane::models
