// The encoders, in which every token sees the text on both sides.
#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {
namespace {

/// A norm follows each sum.
Description read_bert(Keys& keys) {
  Description model = read_shared_keys(keys, NormSettings::Kind::kLayer);
  model.attention.options.bidirectional = !keys.flag("attention.causal", false);
  model.wiring = Wiring::kNormAfterSum;
  model.input_norm = model.norm;
  model.norms = {"", "attn_output_norm", "", "layer_output_norm"};
  model.output_norm = "";
  model.pooling = "cls";
  read_pooling(keys, model);
  Keys tokenizer = keys.of("tokenizer.ggml");
  model.token_types = tokenizer.count("token_type_count", kMaxVocabulary);
  if (model.task == Task::kRank && model.token_types > 1) {
    // The key is misspelled in every file. 102 is the id of [SEP] in BERT's own vocabulary.
    model.separator = tokenizer.count_or_zero("seperator_token_id", kMaxVocabulary, 102);
  }
  return model;
}

}  // namespace

Description describe_bert(Keys& keys) {
  Description model = read_bert(keys);
  model.has_position_table = true;
  model.remove_gate(Activation::kGeluErf);
  return model;
}

Description describe_nomic_bert(Keys& keys) {
  Description model = read_bert(keys);
  model.attention.rope =
      read_rope_settings(keys, RopePairs::kHalves, model.attention.key_size, model.trained_context);
  return model;
}

Description describe_modern_bert(Keys& keys) {
  Description model = read_rotary_model(keys, RopePairs::kHalves, NormSettings::Kind::kLayer);
  model.norm.parameters = NormSettings::Parameters::kOptionalBias;
  model.input_norm = model.norm;
  if (!keys.has_tensor("blk.0.attn_norm.weight")) {
    model.layers[0].norms.emplace().before_mixer = "";
  }
  model.feed_forward.gate = FeedForwardSettings::Gate::kInUp;
  model.feed_forward.activation = read_activation(keys, "hidden_activation", Activation::kGeluErf);
  model.attention.options.bidirectional = !keys.flag("attention.causal", false);
  // The stated window spans both directions.
  const int64_t window = keys.count_or_zero("attention.sliding_window", kMaxContext, 0);
  place_windows(keys, model, window > 0 ? window / 2 + 1 : 0, 3, FullLayer::kFirst);
  add_window_rope(keys, model, 10000);
  model.pooling = "mean";
  model.classifier.activation = Activation::kGeluErf;
  read_pooling(keys, model);
  return model;
}

}  // namespace packlane::models
