#include "models/blocks/norm.h"

#include "packlane/tensor/layers.h"

namespace packlane::models {

Block load_norm(Weights& weights, const std::string& stem, int64_t width,
                const NormSettings& settings) {
  using Parameters = NormSettings::Parameters;
  const bool is_rms = settings.kind == NormSettings::Kind::kRms;
  std::optional<Tensor> weight;
  std::optional<Tensor> bias;
  if (settings.parameters != Parameters::kNone) {
    weight = weights.take(stem + ".weight", {width});
    if (!is_rms && (settings.parameters == Parameters::kAll || weights.has(stem + ".bias"))) {
      bias = weights.take(stem + ".bias", {width});
    }
  }
  return [=, epsilon = settings.epsilon](const Tensor& x, Pass&) {
    const Tensor factors = weight ? *weight : full({width}, 1);
    return is_rms ? rms_norm(x, factors, epsilon)
                  : layer_norm(x, factors, bias ? *bias : full({width}, 0), epsilon);
  };
}

Block load_head_norm(Weights& weights, const std::string& stem, int64_t heads, int64_t head_size,
                     const NormSettings& settings) {
  std::optional<ShapedWeight> weight;
  if (settings.parameters != NormSettings::Parameters::kNone) {
    weight = weights.take_shaped(stem + ".weight",
                                 heads > 1 ? Shape{heads, head_size} : Shape{head_size});
  }
  return [=](const Tensor& x, Pass&) {
    const Tensor factors = weight ? weight->floats() : full({head_size}, 1);
    if (settings.kind == NormSettings::Kind::kRms) {
      return head_norm(x, factors, settings.epsilon);
    }
    const Tensor ones = full({head_size}, 1);
    const Tensor zeros = full({head_size}, 0);
    const Tensor normed =
        layer_norm(reshape(x, {x.size(0), -1, head_size}), ones, zeros, settings.epsilon);
    return reshape(normed * factors, x.shape());
  };
}

}  // namespace packlane::models
