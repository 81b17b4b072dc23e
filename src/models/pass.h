// What blocks are made of, and what they are called with.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "models/blocks/rope_settings.h"
#include "models/weights.h"
#include "ops/nn/batch.h"
#include "ops/nn/heads.h"
#include "state/state_spec.h"

namespace packlane::models {

/// One call of a model on a batch.
struct Pass {
  Batch batch;
  StateValues& states;
  /// The longest sequence that the states hold.
  int64_t context = 0;
  /// Rows that the embedding gives the layers besides the residual stream.
  Tensors carried = {};
  /// The angles of each rope, which the first layer that needs them computes.
  std::map<RopeSettings, RotaryAngles> angles = {};
};

/// A part of a model that takes rows and gives as many.
using Block = std::function<Tensor(const Tensor& x, Pass& pass)>;

/// An empty block leaves x as it is.
inline Tensor through(const Block& block, const Tensor& x, Pass& pass) {
  return block ? block(x, pass) : x;
}

/// From tokens and their embeddings to rows that the layers read.
using SideInput = std::function<Tensor(const Tensor& tokens, const Tensor& x, Pass& pass)>;

/// The part of a layer through which tokens see each other, such as attention.
struct Mixer {
  Block mix;
  /// Back to the width of the residual stream. It works row by row.
  Block project;
  /// If not, it reads only what earlier layers have written.
  bool writes_state = true;
};

/// What a block is loaded from. It takes its weights from here, and declares its states.
struct Loader {
  Weights& weights;
  /// Of the residual stream.
  int64_t width = 0;
  /// An encoder takes its text in one call, so all of its layers can share one KV cache.
  bool keeps_sequences = true;
  std::vector<StateRequest> states = {};

  /// Gives the name by which a Pass has the state.
  std::string declare(StateRequest state);
};

/// Loads a block of the layer whose tensors start with `prefix`, such as "blk.3.". The settings of
/// each kind of block are such a function.
template <class Part>
using Recipe = std::function<Part(Loader& loader, const std::string& prefix)>;

}  // namespace packlane::models
