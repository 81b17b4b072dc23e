// GPT-NeoX and the other models with layer norms and a rope over halves.
#include "models/families/families.h"

namespace packlane::models {

Description describe_orion(Keys& keys) {
  return read_rotary_model(keys, RopePairs::kHalves, NormSettings::Kind::kLayer);
}

Description describe_gptneox(Keys& keys) {
  Description model = describe_orion(keys);
  model.remove_gate(Activation::kGeluErf);
  model.wiring =
      keys.number("use_parallel_residual") != 0 ? Wiring::kParallel : Wiring::kSequential;
  return model;
}

Description describe_starcoder2(Keys& keys) {
  Description model = describe_orion(keys);
  model.remove_gate(Activation::kGeluTanh);
  apply_stated_window(keys, model);
  return model;
}

Description describe_falcon(Keys& keys) {
  Description model = describe_orion(keys);
  model.remove_gate(Activation::kGeluErf);
  model.share_one_norm();
  // From 40B on, attention has a norm of its own.
  if (keys.has_tensor("blk.0.attn_norm_2.weight")) {
    model.norms.before_mixer = "attn_norm_2";
  }
  return model;
}

Description describe_stablelm(Keys& keys) {
  Description model = describe_orion(keys);
  if (!keys.has_tensor("blk.0.ffn_norm.weight")) {
    model.share_one_norm();
  }
  if (keys.has_tensor("blk.0.attn_q_norm.weight")) {
    model.add_query_key_norm(QueryKeyNorm::Extent::kOwnHead);
  }
  return model;
}

Description describe_nemotron(Keys& keys) {
  Description model = describe_orion(keys);
  model.remove_gate(Activation::kReluSquared);
  return model;
}

Description describe_dbrx(Keys& keys) {
  Description model = describe_orion(keys);
  model.norm.parameters = NormSettings::Parameters::kOptionalBias;
  model.norms.before_feed_forward = "attn_output_norm";
  model.attention.clamp = keys.number("attention.clamp_kqv");
  add_experts(keys, model);
  return model;
}

}  // namespace packlane::models
