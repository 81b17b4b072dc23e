// The blocks that only Gemma 4 has.
#pragma once

#include "models/blocks/experts.h"
#include "models/blocks/feed_forward.h"
#include "models/blocks/norm.h"

namespace packlane::models {

/// A second embedding with a part for each layer, which gates a small network at that layer's end.
struct PerLayerEmbedding {
  int64_t layers = 0;
  int64_t size = 0;
  NormSettings norm;

  /// Gives the block from tokens and their embeddings to all the parts, [rows, layers * size].
  SideInput operator()(Loader& loader, int64_t vocabulary) const;
};

/// The end of a layer: that network, if `embedding.size` is not 0, and `layer_output_scale`.
struct Gemma4Epilogue {
  PerLayerEmbedding embedding;
  int64_t layer = 0;

  Block operator()(Loader& loader, const std::string& prefix) const;
};

/// Experts beside a dense network. Each of the two, and the router, has its own norm of the input.
struct ExpertsBesideDense {
  FeedForwardSettings dense;
  ExpertSettings experts;
  NormSettings norm;

  Block operator()(Loader& loader, const std::string& prefix) const;
};

}  // namespace packlane::models
