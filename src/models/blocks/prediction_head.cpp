#include "models/blocks/prediction_head.h"

#include "models/blocks/projection.h"
#include "ops/nn/causal_conv.h"
#include "packlane/tensor/ops.h"

namespace packlane::models {

PredictionHead load_prediction_head(Loader& loader, const std::string& prefix, const Layer& layer,
                                    const NormSettings& norm, const Block& output_norm) {
  Weights& weights = loader.weights;
  const int64_t width = loader.width;
  const std::string stem = prefix + "nextn.";
  const Block embedding_norm = load_norm(weights, stem + "enorm", width, norm);
  const Block hidden_norm = load_norm(weights, stem + "hnorm", width, norm);
  const Projection join(weights, stem + "eh_proj", width, 2 * width);
  const Block last_norm = weights.has(stem + "shared_head_norm.weight")
                              ? load_norm(weights, stem + "shared_head_norm", width, norm)
                              : output_norm;
  // Some files repeat the model's embedding and head here.
  weights.skip(stem + "embed_tokens.");
  weights.skip(stem + "shared_head_head.");
  const std::string state =
      loader.declare({stem + "hidden", StateRequest::Content::kRecurrent, {1, width}});

  const auto input = [=](const Tensor& embedded, const Tensor& earlier, Pass& pass) {
    const Tensor both = concat({embedding_norm(embedded, pass), hidden_norm(earlier, pass)}, 1);
    return join(valid_rows(both, pass.batch));
  };
  const auto follow = [=](const Tensor& embedded, const Tensor& hidden, Pass& pass) {
    // A convolution that takes only the earlier of two taps moves each row one position on.
    const Tensor taps = broadcast_to(Tensor({2}, std::vector<float>{1, 0}), {width, 2});
    const Tensors moved = causal_conv(hidden, {taps}, pass.states.at(state).tensor, pass.batch);
    pass.states.at(state).tensor = moved[1];
    layer.mix(input(embedded, moved[0], pass), pass);
  };
  const auto predict = [=](const Tensor& embedded, const Tensor& earlier, Pass& pass) {
    const Tensor x = input(embedded, earlier, pass);
    return last_norm(layer.finish(x, layer.mix(x, pass), pass), pass);
  };
  return {follow, predict};
}

}  // namespace packlane::models
