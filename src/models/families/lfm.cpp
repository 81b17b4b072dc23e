// Liquid's models. A layer without KV heads has a short convolution.
#include "models/blocks/recurrent.h"
#include "models/families/families.h"
#include "models/limits.h"

namespace packlane::models {
namespace {

Description read_lfm(Keys& keys) {
  Description model = read_rotary_model(keys, RopePairs::kHalves);
  model.add_query_key_norm();
  const ShortConvolution convolution = {keys.count_from(2, "shortconv.l_cache", kMaxTaps)};
  for (LayerDescription& layer : model.layers) {
    if (layer.kv_heads == 0) {
      layer.mixer = convolution;
    }
  }
  return model;
}

}  // namespace

Description describe_lfm2(Keys& keys) {
  Description model = read_lfm(keys);
  model.output_norm = "token_embd_norm";
  apply_stated_window(keys, model);
  return model;
}

Description describe_lfm2moe(Keys& keys) {
  Description model = describe_lfm2(keys);
  add_experts(keys, model, {.is_sigmoid = true});
  return model;
}

Description describe_lfm3(Keys& keys) {
  Description model = read_lfm(keys);
  model.attention.gate = AttentionSettings::Gate::kPerHead;
  if (keys.has_tensor("blk.0.post_attention_norm.weight")) {
    model.add_post_norms();
  }
  place_windows(keys, model, read_window(keys), 0);
  remove_scaling(add_window_rope(keys, model, 10000));
  return model;
}

}  // namespace packlane::models
