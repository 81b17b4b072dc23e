#include "models/layer.h"

#include "packlane/tensor/ops.h"

namespace packlane::models {

Layer compose_layer(LayerBlocks blocks, Wiring wiring, double residual_scale) {
  const auto parts = std::make_shared<const LayerBlocks>(std::move(blocks));
  const auto add = [=](const Tensor& x, const Tensor& output, const Block& norm, Pass& pass) {
    if (wiring == Wiring::kNormAfterSum) {
      return through(norm, x + output, pass);
    }
    return x + scaled_by(through(norm, output, pass), residual_scale);
  };
  const auto mix = [parts](const Tensor& x, Pass& pass) {
    return parts->mixer.mix ? parts->mixer.mix(through(parts->before_mixer, x, pass), pass) : x;
  };
  const auto finish = [=](const Tensor& input, const Tensor& mixed, Pass& pass) {
    Tensor x = input;
    if (parts->mixer.mix) {
      x = add(x, parts->mixer.project(mixed, pass), parts->after_mixer, pass);
    }
    if (parts->feed_forward) {
      const Tensor normed =
          through(parts->before_feed_forward, wiring == Wiring::kParallel ? input : x, pass);
      x = add(x, parts->feed_forward(normed, pass), parts->after_feed_forward, pass);
    }
    return through(parts->epilogue, x, pass);
  };
  return {mix, finish, parts->mixer.mix != nullptr, parts->mixer.mix && parts->mixer.writes_state};
}

Tensor scaled_by(const Tensor& x, double factor) {
  return factor == 1 ? x : x * factor;
}

}  // namespace packlane::models
