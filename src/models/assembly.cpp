#include "models/assembly.h"

#include "models/blocks/projection.h"
#include "ops/nn/activation.h"
#include "packlane/tensor/ops.h"

namespace packlane::models {
namespace {

Block named_norm(const Description& model, Weights& weights, const std::string& prefix,
                 const std::string& stem) {
  return stem.empty() ? nullptr : load_norm(weights, prefix + stem, model.width, model.norm);
}

Block load_embedding(const Description& model, Weights& weights, const Tensor& table) {
  std::optional<Tensor> positions;
  if (model.has_position_table) {
    positions = weights.take("position_embd.weight", {model.trained_context, model.width});
  }
  std::optional<Tensor> types;
  if (model.token_types > 0) {
    types = weights.take_if_present("token_types.weight", {model.token_types, model.width});
  }
  const Block norm = named_norm(model, weights, "", model.norms.input);
  return [=, scale = model.embedding_scale](const Tensor& tokens, Pass& pass) {
    Tensor x = scaled_by(gather(table, valid_rows(tokens, pass.batch)), scale);
    if (types) {
      // Every token belongs to the first sentence.
      x = x + gather(*types, iota(1));
    }
    if (positions) {
      x = x + gather(*positions, valid_rows(pass.batch.positions(), pass.batch));
    }
    return norm ? norm(x, pass) : x;
  };
}

Layer load_layer(const Description& model, const LayerDescription& layer, Loader& loader,
                 const std::string& prefix) {
  const auto norm = [&](const std::string& stem) {
    return named_norm(model, loader.weights, prefix, stem);
  };
  const Recipe<Mixer> mixer = layer.mixer ? layer.mixer : model.attention_of(layer);
  Recipe<Block> feed_forward = layer.feed_forward;
  if (!feed_forward) {
    feed_forward = model.experts ? Recipe<Block>(*model.experts) : model.feed_forward;
  }
  return compose_layer({.before_mixer = norm(model.norms.before_mixer),
                        .mixer = mixer(loader, prefix),
                        .after_mixer = norm(model.norms.after_mixer),
                        .before_feed_forward = norm(model.norms.before_feed_forward),
                        .feed_forward = feed_forward(loader, prefix),
                        .after_feed_forward = norm(model.norms.after_feed_forward)},
                       model.wiring, model.residual_scale);
}

Block load_output(const Description& model, Weights& weights, const Tensor& table) {
  const Block norm = named_norm(model, weights, "", model.norms.output);
  if (model.task != Task::kGenerate) {
    return [=](const Tensor& x, Pass& pass) { return norm ? norm(x, pass) : x; };
  }
  // A model without a head of its own uses the embedding again.
  const Projection head(weights.take_if_present("output.weight", table.shape()).value_or(table),
                        weights, "output");
  return [=, scale = model.logit_scale, cap = model.logit_soft_cap](const Tensor& x, Pass& pass) {
    return soft_capped(scaled_by(head(norm(x, pass)), scale), cap);
  };
}

}  // namespace

Model assemble(const Description& description, Weights& weights) {
  if (description.may_hold_vision_tower) {
    weights.skip_vision_tower();
  }
  const Tensor table = weights.take_token_table("token_embd.weight", description.width,
                                                description.may_hold_vision_tower ? 1 : 0);
  Model model = {.task = description.task,
                 .vocabulary = table.size(0),
                 .trained_context = description.trained_context,
                 .pooling = description.pooling,
                 .embedding = load_embedding(description, weights, table)};
  Loader loader = {weights, description.width, description.task == Task::kGenerate};
  for (const LayerDescription& layer : description.layers) {
    model.layers.push_back(
        load_layer(description, layer, loader, text("blk.", model.layers.size(), ".")));
  }
  model.output = load_output(description, weights, table);
  model.states = std::move(loader.states);
  return model;
}

}  // namespace packlane::models
