// The head for multi-token prediction, which guesses the token after the next.
//
// Its row for a position joins that token's embedding with the model's last hidden state at the
// position before, and goes through one more layer, which has a KV cache of its own.
#pragma once

#include "models/blocks/norm.h"
#include "models/layer.h"

namespace packlane::models {

struct PredictionHead {
  /// Writes the head's cache for a batch that the model has run. `hidden` is the model's own.
  std::function<void(const Tensor& embedded, const Tensor& hidden, Pass& pass)> follow;
  /// Gives the hidden state whose logits are those of the token after the embedded one. `earlier`
  /// is the hidden state before that token, from the model or from the last call.
  std::function<Tensor(const Tensor& embedded, const Tensor& earlier, Pass& pass)> predict;
};

/// The tensors are under `prefix` and "nextn.". A head without a last norm takes the model's.
PredictionHead load_prediction_head(Loader& loader, const std::string& prefix, const Layer& layer,
                                    const NormSettings& norm, const Block& output_norm);

}  // namespace packlane::models
