// What follows pooling in an embedding model or a reranker.
#pragma once

#include "models/blocks/norm.h"
#include "ops/nn/activation_kind.h"

namespace packlane::models {

/// The dense layers of sentence-transformers, `dense_2` and `dense_3`, as far as the model has
/// them.
Block load_dense_layers(Loader& loader);

/// `cls`, an activation and `cls.norm` if the model has them, and then `cls.output`.
struct Classifier {
  /// Without one, it is tanh.
  std::optional<Activation> activation = {};
  NormSettings norm = {};
  /// Whether the labels' scores become probabilities.
  bool has_softmax = false;

  Block operator()(Loader& loader) const;
};

}  // namespace packlane::models
