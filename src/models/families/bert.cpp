// BERT: every token sees the whole text, and a norm follows each sum.
#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {

Description describe_bert(Keys& keys) {
  Description model = read_shared_keys(keys, NormSettings::Kind::kLayer);
  model.task = Task::kEmbed;
  model.pooling = read_pooling(keys);
  model.attention.options.bidirectional = keys.number("attention.causal", 0) == 0;
  model.token_types = keys.of("tokenizer.ggml").count("token_type_count", kMaxVocabulary);
  model.has_position_table = true;
  model.feed_forward.activation = Activation::kGeluTanh;
  model.feed_forward.gate = FeedForwardSettings::Gate::kNone;
  model.wiring = Wiring::kNormAfterSum;
  model.norms = {.input = "token_embd_norm",
                 .before_mixer = "",
                 .after_mixer = "attn_output_norm",
                 .before_feed_forward = "",
                 .after_feed_forward = "layer_output_norm",
                 .output = ""};
  return model;
}

}  // namespace packlane::models
