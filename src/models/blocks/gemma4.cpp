#include "models/blocks/gemma4.h"

#include <cmath>
#include <numbers>

#include "models/blocks/projection.h"
#include "ops/nn/activation.h"
#include "ops/nn/scale_rows.h"
#include "packlane/tensor/layers.h"

namespace packlane::models {
namespace {

Block load_gated_by_embedding(const Gemma4Epilogue& settings, Loader& loader,
                              const std::string& prefix) {
  const int64_t size = settings.embedding.size;
  const Projection down(loader.weights, prefix + "inp_gate", size, loader.width);
  const Projection up(loader.weights, prefix + "proj", loader.width, size);
  const Block norm =
      load_norm(loader.weights, prefix + "post_norm", loader.width, settings.embedding.norm);
  return [=](const Tensor& x, Pass& pass) {
    const RowFactors part = {
        .values = pass.carried.at(0), .first = settings.layer * size, .count = size};
    return x + norm(up(scale_rows(activate(Activation::kGeluTanh, down(x)), part)), pass);
  };
}

}  // namespace

SideInput PerLayerEmbedding::operator()(Loader& loader, int64_t vocabulary) const {
  const Tensor table =
      loader.weights.take("per_layer_token_embd.weight", {vocabulary, layers * size});
  const Projection project(loader.weights, "per_layer_model_proj", layers * size, loader.width);
  // The projection is divided by the root of the width before its norm, which a larger epsilon does
  // too.
  const NormSettings wider = {.epsilon = norm.epsilon * static_cast<double>(loader.width)};
  const Block normed = load_head_norm(loader.weights, "per_layer_proj_norm", 1, size, wider);
  return [=, scale = std::sqrt(static_cast<double>(size))](const Tensor& tokens, const Tensor& x,
                                                           Pass& pass) {
    const Tensor own = gather(table, tokens) * scale;
    return (own + normed(project(x), pass)) * (1 / std::numbers::sqrt2);
  };
}

Block Gemma4Epilogue::operator()(Loader& loader, const std::string& prefix) const {
  const Block network =
      embedding.size > 0 ? load_gated_by_embedding(*this, loader, prefix) : nullptr;
  const auto scale =
      loader.weights.take_shaped_if_present(prefix + "layer_output_scale.weight", {1, 1});
  return [=](const Tensor& x, Pass& pass) {
    const Tensor y = through(network, x, pass);
    return scale ? scale_rows(y, {scale->floats()}) : y;
  };
}

Block ExpertsBesideDense::operator()(Loader& loader, const std::string& prefix) const {
  Weights& weights = loader.weights;
  const int64_t width = loader.width;
  const auto norm_named = [&](const char* stem) {
    return load_norm(weights, prefix + stem, width, norm);
  };
  const std::array norms = {norm_named("ffn_norm"), norm_named("post_ffw_norm_1"),
                            norm_named("pre_ffw_norm_2"), norm_named("post_ffw_norm_2")};
  const Block network = dense(loader, prefix);
  const Tensor router = weights.take(prefix + "ffn_gate_inp.weight", {experts.count, width});
  const Tensor router_norm = weights.take(prefix + "ffn_gate_inp.scale", {width});
  const Experts matrices = experts.take_experts(weights, prefix, width);
  return [=, *this](const Tensor& x, Pass& pass) {
    const Tensor scores = linear(rms_norm(x, router_norm, norm.epsilon), router) *
                          (1 / std::sqrt(static_cast<double>(width)));
    const Tensor routing_weights = route(scores, std::nullopt, experts.routing);
    const Tensor routed = norms[3](mix_experts(norms[2](x, pass), routing_weights, matrices), pass);
    return routed + norms[1](network(norms[0](x, pass), pass), pass);
  };
}

}  // namespace packlane::models
