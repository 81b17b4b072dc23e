#include "models/description.h"

namespace packlane::models {

AttentionSettings Description::attention_of(const LayerDescription& layer) const {
  AttentionSettings settings = attention;
  settings.kv_heads = layer.kv_heads;
  settings.options.window = layer.window;
  if (layer.window > 0 && window_rope) {
    settings.rope = window_rope;
  }
  if (!layer.rotates) {
    settings.rope.reset();
  }
  return settings;
}

void Description::add_post_norms() {
  norms.after_mixer = "post_attention_norm";
  norms.after_feed_forward = "post_ffw_norm";
}

void Description::add_query_key_norm(QueryKeyNorm::Extent extent) {
  attention.query_key_norm = {norm, extent};
}

void Description::remove_gate(Activation activation) {
  feed_forward.activation = activation;
  feed_forward.gate = FeedForwardSettings::Gate::kNone;
}

void Description::share_one_norm() {
  wiring = Wiring::kParallel;
  norms.before_feed_forward = norms.before_mixer;
}

void Description::rotate_only_in_windows() {
  for (LayerDescription& layer : layers) {
    layer.rotates = layer.window > 0;
  }
}

}  // namespace packlane::models
