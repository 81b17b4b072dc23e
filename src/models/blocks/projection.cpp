// Every op that has a sibling gets its own statement. C++ leaves the order of arguments to the
// compiler, and the order of a trace, and so the emitted text, must not depend on that.
#include "models/blocks/projection.h"

#include "packlane/tensor/layers.h"

namespace packlane::models {

Projection::Projection(Weights& weights, const std::string& stem, int64_t out, int64_t in)
    : Projection(weights.take(stem + ".weight", {out, in}), weights, stem) {}

Projection::Projection(Tensor weight, Weights& weights, const std::string& stem)
    : weight_(std::move(weight)),
      scale_(weights.take_if_present(stem + ".scale", {1})),
      bias_(weights.take_if_present(stem + ".bias", {weight_.size(0)})) {
  // It is for hardware that rounds activations to 4 bits, and does not change the product.
  weights.skip(stem + ".input_scale");
}

Tensor Projection::operator()(const Tensor& x) const {
  Tensor y = linear(x, weight_);
  if (scale_) {
    y = y * cast(*scale_, DType::kF32);
  }
  return bias_ ? y + cast(*bias_, DType::kF32) : y;
}

Projections::Projections(Weights& weights, const std::vector<Part>& parts, int64_t in) {
  for (const Part& part : parts) {
    projections_.emplace_back(weights, part.stem, part.out, in);
  }
}

Projections::Projections(Weights& weights, const std::string& joint_stem,
                         const std::vector<Part>& parts, int64_t in) {
  const bool has_part_biases =
      !weights.has(joint_stem + ".bias") && weights.has(parts[0].stem + ".bias");
  int64_t out = 0;
  for (const Part& part : parts) {
    widths_.push_back(part.out);
    out += part.out;
    if (has_part_biases) {
      part_biases_.push_back(weights.take(part.stem + ".bias", {part.out}));
    }
  }
  projections_.emplace_back(weights, joint_stem, out, in);
}

Tensors Projections::operator()(const Tensor& x) const {
  Tensors results;
  for (const Projection& projection : projections_) {
    results.push_back(projection(x));
  }
  if (widths_.empty()) {
    return results;
  }
  Tensors biases;
  for (const Tensor& bias : part_biases_) {
    biases.push_back(cast(bias, DType::kF32));
  }
  return split(biases.empty() ? results[0] : results[0] + concat(biases, 0), widths_);
}

}  // namespace packlane::models
