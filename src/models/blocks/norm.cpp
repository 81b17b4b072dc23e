#include "models/blocks/norm.h"

#include "packlane/tensor/layers.h"

namespace packlane::models {

Block load_norm(Weights& weights, const std::string& stem, int64_t width,
                const NormSettings& settings) {
  const Tensor weight = weights.take(stem + ".weight", {width});
  const double epsilon = settings.epsilon;
  if (settings.kind == NormSettings::Kind::kRms) {
    return [=](const Tensor& x, Pass&) { return rms_norm(x, weight, epsilon); };
  }
  const Tensor bias = weights.take(stem + ".bias", {width});
  return [=](const Tensor& x, Pass&) { return layer_norm(x, weight, bias, epsilon); };
}

}  // namespace packlane::models
