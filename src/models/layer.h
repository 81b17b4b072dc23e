// A layer is a mixer and a feed-forward block, joined to the residual stream through norms.
#pragma once

#include "models/pass.h"

namespace packlane::models {

/// It is cut in two where its mixer has read and written the states.
struct Layer {
  Block mix;
  /// From the layer's input and what `mix` gave to the layer's output.
  std::function<Tensor(const Tensor& x, const Tensor& mixed, Pass& pass)> finish;
  bool reads_state = false;
  bool writes_state = false;
};

enum class Wiring : uint8_t {
  /// x += after(block(before(x))) for the mixer, and then for the feed-forward block.
  kSequential,
  /// Both read the layer's input, and both are added to it.
  kParallel,
  /// x = after(x + block(x)), as in BERT.
  kNormAfterSum,
};

/// Any of the blocks may be empty, and is then left out.
struct LayerBlocks {
  Block before_mixer;
  Mixer mixer;
  Block after_mixer;
  Block before_feed_forward;
  Block feed_forward;
  Block after_feed_forward;
  /// Takes the whole residual stream at the end.
  Block epilogue;
};

/// `residual_scale` multiplies what each block adds to the residual stream.
Layer compose_layer(LayerBlocks blocks, Wiring wiring, double residual_scale);

/// x times a factor, with no op for a factor of 1.
Tensor scaled_by(const Tensor& x, double factor);

}  // namespace packlane::models
