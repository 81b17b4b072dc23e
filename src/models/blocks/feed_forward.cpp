#include "models/blocks/feed_forward.h"

#include "models/blocks/projection.h"
#include "ops/nn/activation.h"

namespace packlane::models {

Block FeedForwardSettings::operator()(Loader& loader, const std::string& prefix) const {
  std::vector<Projections::Part> parts = {{prefix + "ffn_up" + suffix, inner_width}};
  if (gate != Gate::kNone) {
    parts.insert(parts.begin(), {prefix + "ffn_gate" + suffix, inner_width});
  }
  const Projections inputs = gate == Gate::kInUp
                                 ? Projections(loader.weights, parts[1].stem, parts, loader.width)
                                 : Projections(loader.weights, parts, loader.width);
  const Projection down(loader.weights, prefix + "ffn_down" + suffix, loader.width, inner_width);
  return [=, activation = activation](const Tensor& x, Pass&) {
    const Tensors inner = inputs(x);
    return down(inner.size() == 1 ? activate(activation, inner[0])
                                  : gated(activation, inner[0], inner[1]));
  };
}

}  // namespace packlane::models
