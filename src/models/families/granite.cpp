// Granite and MiniCPM: Llama with four multipliers. A hybrid has Mamba-2 in the layers without KV
// heads.
#include <algorithm>
#include <cmath>

#include "models/blocks/recurrent.h"
#include "models/families/families.h"

namespace packlane::models {
namespace {

void read_multipliers(Keys& keys, Description& model) {
  model.logit_scale = 1 / keys.multiplier("logit_scale", 1 / model.logit_scale);
  model.embedding_scale = keys.multiplier("embedding_scale", model.embedding_scale);
  model.residual_scale = keys.multiplier("residual_scale", model.residual_scale);
  model.attention.options.scale = keys.multiplier("attention.scale", model.attention.options.scale);
}

void check_deepstack_mapping(Keys& keys, size_t layers) {
  // It names the image features that are added to each layer. Text has only feature 0.
  const std::vector<double> features = keys.per_layer("deepstack_mapping", layers);
  if (!features.empty() && std::count(features.begin() + 1, features.end(), 0) > 0) {
    keys.refuse("deepstack_mapping", "adding the embedding to a later layer is not supported");
  }
}

Description read_granite(Keys& keys) {
  Description model = describe_llama(keys);
  read_multipliers(keys, model);
  // In this family the key turns the rope on and off.
  const bool rotates = keys.flag("rope.scaling.finetuned", true);
  for (LayerDescription& layer : model.layers) {
    layer.rotates = rotates;
  }
  check_deepstack_mapping(keys, model.layers.size());
  return model;
}

}  // namespace

Description describe_granite(Keys& keys) {
  if (keys.number("logit_scale") == 0) {
    keys.refuse("logit_scale", "the logits are divided by it");
  }
  return read_granite(keys);
}

Description describe_granitehybrid(Keys& keys) {
  Description model = read_granite(keys);
  const Mamba2 mamba = {StateSpaceSizes(keys), model.norm.epsilon};
  for (LayerDescription& layer : model.layers) {
    if (layer.kv_heads == 0) {
      layer.mixer = mamba;
    }
  }
  return model;
}

Description describe_minicpm(Keys& keys) {
  Description model = describe_llama(keys);
  // The first files do not state these.
  model.embedding_scale = 12;
  model.residual_scale = 1.4 / std::sqrt(static_cast<double>(model.layers.size()));
  model.logit_scale = 256 / static_cast<double>(model.width);
  read_multipliers(keys, model);
  return model;
}

}  // namespace packlane::models
