// GPT-2 and the other models with layer norms and no rope.
#include "models/families/families.h"

namespace packlane::models {

Description describe_gpt2(Keys& keys) {
  Description model = read_shared_keys(keys, NormSettings::Kind::kLayer);
  model.remove_gate(Activation::kGeluTanh);
  model.has_position_table = true;
  return model;
}

Description describe_bloom(Keys& keys) {
  Description model = read_shared_keys(keys, NormSettings::Kind::kLayer);
  model.remove_gate(Activation::kGeluTanh);
  model.input_norm = model.norm;
  model.attention.alibi = keys.multiplier("attention.max_alibi_bias", 8);
  return model;
}

Description describe_mpt(Keys& keys) {
  Description model = read_shared_keys(keys, NormSettings::Kind::kLayer);
  model.norm.parameters = NormSettings::Parameters::kOptionalBias;
  model.remove_gate(Activation::kGeluErf);
  model.has_position_table = keys.has_tensor("position_embd.weight");
  model.attention.alibi = keys.number("attention.max_alibi_bias", 0);
  model.attention.clamp = keys.number("attention.clamp_kqv", 0);
  return model;
}

Description describe_jais(Keys& keys) {
  Description model = read_shared_keys(keys, NormSettings::Kind::kLayer);
  model.attention.alibi = keys.number("attention.max_alibi_bias", 0);
  model.attention.options.scale *= model.attention.options.scale;
  return model;
}

}  // namespace packlane::models
