#include "models/blocks/pooled_head.h"

#include "models/blocks/projection.h"
#include "ops/nn/activation.h"
#include "packlane/tensor/layers.h"

namespace packlane::models {

Block load_dense_layers(Loader& loader) {
  std::vector<Projection> layers;
  int64_t width = loader.width;
  for (const std::string stem : {"dense_2", "dense_3"}) {
    if (loader.weights.has(stem + ".weight")) {
      const int64_t out = loader.weights.rows_of(stem + ".weight");
      layers.emplace_back(loader.weights, stem, out, std::exchange(width, out));
    }
  }
  return [layers](Tensor x, Pass&) {
    for (const Projection& layer : layers) {
      x = layer(x);
    }
    return x;
  };
}

Block Classifier::operator()(Loader& loader) const {
  Weights& weights = loader.weights;
  const Block hidden = weights.has("cls.weight")
                           ? Block(Projection(weights, "cls", loader.width, loader.width))
                           : nullptr;
  const Block normed =
      weights.has("cls.norm.weight") ? load_norm(weights, "cls.norm", loader.width, norm) : nullptr;
  const int64_t labels = weights.rows_of("cls.output.weight");
  const ShapedWeight weight = weights.take_shaped("cls.output.weight", {labels, loader.width});
  const auto bias = weights.take_shaped_if_present("cls.output.bias", {labels});
  return [=, *this](Tensor x, Pass& pass) {
    if (hidden) {
      x = activation ? activate(*activation, hidden(x, pass)) : tanh(hidden(x, pass));
    }
    x = through(normed, x, pass);
    const Tensor scores = linear(x, weight.packed(), floats_of(bias));
    return has_softmax ? softmax(scores) : scores;
  };
}

}  // namespace packlane::models
