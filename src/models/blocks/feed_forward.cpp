#include "models/blocks/feed_forward.h"

#include "models/blocks/projection.h"
#include "ops/nn/activation.h"
#include "packlane/tensor/ops.h"

namespace packlane::models {

Block FeedForwardSettings::operator()(Loader& loader, const std::string& prefix) const {
  std::vector<Projections::Part> parts = {{prefix + "ffn_up" + suffix, inner_width}};
  if (gate != Gate::kNone) {
    parts.insert(parts.begin(), {prefix + "ffn_gate" + suffix, inner_width});
  }
  const Projections inputs = gate == Gate::kInUp && !loader.weights.has(parts[0].stem + ".weight")
                                 ? Projections(loader.weights, parts[1].stem, parts, loader.width)
                                 : Projections(loader.weights, parts, loader.width);
  const Projection down(loader.weights, prefix + "ffn_down" + suffix, loader.width, inner_width);
  // Activation-aware quantization has multiplied the columns of `ffn_down` by these.
  const auto divisors =
      loader.weights.take_shaped_if_present(prefix + "ffn.act.scales", {inner_width});
  return [=, activation = activation](const Tensor& x, Pass&) {
    const Tensors inner = inputs(x);
    const Tensor y =
        inner.size() == 1 ? activate(activation, inner[0]) : gated(activation, inner[0], inner[1]);
    return down(divisors ? y / divisors->floats() : y);
  };
}

Activation read_activation(Keys& keys, std::string_view name, Activation fallback) {
  static const std::map<std::string, Activation> kByName = {
      {"gelu", Activation::kGeluErf},
      {"gelu_new", Activation::kGeluTanh},
      {"gelu_pytorch_tanh", Activation::kGeluTanh},
      {"gelu_fast", Activation::kGeluTanh},
      {"silu", Activation::kSilu},
      {"swish", Activation::kSilu},
      {"relu", Activation::kRelu}};
  if (!keys.has(name)) {
    return fallback;
  }
  const auto entry = kByName.find(keys.word(name, ""));
  if (entry == kByName.end()) {
    keys.refuse(name, "only GELU, SiLU and ReLU are supported");
  }
  return entry->second;
}

}  // namespace packlane::models
