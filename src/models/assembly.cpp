#include "models/assembly.h"

#include "models/blocks/projection.h"
#include "ops/nn/activation.h"
#include "ops/nn/scale_rows.h"
#include "packlane/tensor/ops.h"

namespace packlane::models {
namespace {

/// The row of the table of token types for each token, or the first row for all.
Tensor token_type_rows(const Tensor& table, const Tensor& tokens,
                       std::optional<int64_t> separator) {
  if (!separator || table.size(0) < 2) {
    return gather(table, iota(1));
  }
  const Tensor places = iota(tokens.size(0));
  const Tensor first = reduce_min(
      select(equal(tokens, static_cast<int>(*separator)), places, static_cast<int>(tokens.size(0))),
      {0});
  return gather(table, cast(greater(places, first), DType::kI32));
}

Block load_embedding(const Description& model, Loader& loader, const Tensor& table) {
  std::optional<Tensor> positions;
  if (model.has_position_table) {
    positions = loader.weights.take("position_embd.weight", {model.trained_context, model.width});
  }
  std::optional<ShapedWeight> types;
  if (model.token_types > 0) {
    types = loader.weights.take_shaped_if_present("token_types.weight",
                                                  {model.token_types, model.width});
  }
  const Block norm = model.input_norm ? load_norm(loader.weights, "token_embd_norm", model.width,
                                                  *model.input_norm)
                                      : nullptr;
  const SideInput side_input = model.side_input ? model.side_input(loader, table.size(0)) : nullptr;
  return [=, scale = model.embedding_scale, separator = model.separator](const Tensor& all,
                                                                         Pass& pass) {
    const Tensor tokens = valid_rows(all, pass.batch);
    Tensor x = scaled_by(gather(table, tokens), scale);
    if (types) {
      x = x + token_type_rows(types->floats(), tokens, separator);
    }
    if (positions) {
      x = x + gather(*positions, valid_rows(pass.batch.positions(), pass.batch));
    }
    if (side_input) {
      pass.carried = {side_input(tokens, x, pass)};
    }
    return through(norm, x, pass);
  };
}

Recipe<Block> feed_forward_of(const Description& model, const LayerDescription& layer) {
  if (layer.feed_forward) {
    return layer.feed_forward;
  }
  if (model.experts && layer.has_experts) {
    return *model.experts;
  }
  FeedForwardSettings dense = model.feed_forward;
  dense.inner_width = layer.feed_forward_width;
  return dense;
}

Layer load_layer(const Description& model, const LayerDescription& layer, Loader& loader,
                 const std::string& prefix) {
  const auto norm = [&](const std::string& stem, bool follows_block) {
    NormSettings settings = model.norm;
    settings.epsilon =
        follows_block ? model.post_norm_epsilon.value_or(settings.epsilon) : settings.epsilon;
    return stem.empty() ? nullptr : load_norm(loader.weights, prefix + stem, model.width, settings);
  };
  const NormNames& names = layer.norms ? *layer.norms : model.norms;
  LayerBlocks blocks;
  if (layer.has_mixer) {
    blocks.before_mixer = norm(names.before_mixer, false);
    blocks.mixer =
        layer.mixer ? layer.mixer(loader, prefix) : model.attention_of(layer)(loader, prefix);
    blocks.after_mixer = norm(names.after_mixer, true);
  }
  if (layer.has_feed_forward) {
    blocks.before_feed_forward = norm(names.before_feed_forward, false);
    blocks.feed_forward = feed_forward_of(model, layer)(loader, prefix);
    blocks.after_feed_forward = norm(names.after_feed_forward, true);
  }
  blocks.epilogue = layer.epilogue ? layer.epilogue(loader, prefix) : nullptr;
  return compose_layer(std::move(blocks), model.wiring, model.residual_scale);
}

Block load_head(const Description& model, Weights& weights, const Tensor& table) {
  if (model.task != Task::kGenerate) {
    // One that was tuned from a decoder may still have its head.
    weights.skip("output.");
    return nullptr;
  }
  // A model without a head of its own uses the embedding again.
  const Projection head(weights.take_if_present("output.weight", table.shape()).value_or(table),
                        weights, "output");
  return [=, scale = model.logit_scale, cap = model.logit_soft_cap](const Tensor& x, Pass&) {
    if (cap == 0) {
      return scaled_by(head(x), scale);
    }
    // In this form the cap is done by kernels that skip a batch's padding.
    return scale_rows(activate(Activation::kTanh, head(x) * (scale / cap)), {full({1, 1}, cap)});
  };
}

}  // namespace

Model assemble(const Description& description, Weights& weights, bool with_prediction_head) {
  if (description.may_hold_vision_tower) {
    weights.skip_vision_tower();
  }
  if (with_prediction_head && !description.prediction_layer) {
    fail("the model has no head for multi-token prediction that Packlane can run");
  }
  const int64_t loaded = with_prediction_head ? 1 : 0;
  weights.skip_prediction_layers(std::ssize(description.layers) + loaded,
                                 description.prediction_layers - loaded);
  Loader loader = {weights, description.width, description.task == Task::kGenerate};
  const Tensor table = weights.take_token_table("token_embd.weight", description.width,
                                                description.may_hold_vision_tower ? 1 : 0);
  Model model = {.task = description.task,
                 .vocabulary = table.size(0),
                 .trained_context = description.trained_context,
                 .pooling = description.pooling,
                 .embedding = load_embedding(description, loader, table)};
  for (const LayerDescription& layer : description.layers) {
    model.layers.push_back(
        load_layer(description, layer, loader, text("blk.", model.layers.size(), ".")));
  }
  if (!description.output_norm.empty()) {
    model.output_norm =
        load_norm(weights, description.output_norm, description.width, description.norm);
  }
  model.head = load_head(description, weights, table);
  if (with_prediction_head) {
    const std::string prefix = text("blk.", model.layers.size(), ".");
    const Layer layer = load_layer(description, *description.prediction_layer, loader, prefix);
    model.prediction_head =
        load_prediction_head(loader, prefix, layer, description.norm, model.output_norm);
  }
  if (description.task != Task::kGenerate) {
    model.pooled_head = description.task == Task::kRank ? description.classifier(loader)
                                                        : load_dense_layers(loader);
  }
  model.states = std::move(loader.states);
  return model;
}

}  // namespace packlane::models
