// Seeded operands for the experts op.
#pragma once

#include <array>
#include <limits>
#include <string>

#include "ops/nn/experts.h"
#include "ops/nn/routing.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {

/// The operands of `route` and of `mix_experts`, and those that fusion adds.
struct ExpertLayer : Experts {
  Tensor x;
  Tensor scores;
  RoutingOptions routing;
  std::optional<Tensor> selection_bias = {};
  std::optional<Tensor> norm = {};
  std::optional<Tensor> residual = {};

  static constexpr double kEpsilon = 0.01;

  [[nodiscard]] Tensor result() const {
    const Tensor y = mix_experts(norm ? rms_norm(x, *norm, kEpsilon) : x,
                                 route(scores, selection_bias, routing), *this);
    return residual ? y + *residual : y;
  }
};

inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

struct ExpertSizes {
  int64_t tokens;
  int64_t experts;
  int64_t used;
  int64_t width;
  int64_t inner_width;
  /// Of the gate, up and down.
  std::array<std::string, 3> formats;

  [[nodiscard]] bool has_only_floats() const {
    return std::ranges::all_of(formats, [](const std::string& name) {
      return find_format(name).encoding.is_per_element();
    });
  }
  /// Two roundings to 8 bits cost about 1% each.
  [[nodiscard]] double tuned_tolerance() const { return has_only_floats() ? 1e-4 : 0.04; }
};

/// With scales, a norm and a residual.
inline ExpertLayer random_experts(RandomTensors& random, const ExpertSizes& sizes) {
  const auto matrices = [&](size_t index, int64_t out, int64_t in) {
    return ExpertMatrices<Tensor>{
        random.weight(find_format(sizes.formats[index]), {sizes.experts, out, in}),
        random.floats({sizes.experts}, 0.05F, 0.2F)};
  };
  return {{matrices(0, sizes.inner_width, sizes.width), matrices(1, sizes.inner_width, sizes.width),
           matrices(2, sizes.width, sizes.inner_width)},
          random.floats({sizes.tokens, sizes.width}),
          random.floats({sizes.tokens, sizes.experts}, -2, 2),
          {.used = sizes.used},
          std::nullopt,
          random.floats({sizes.width}, 0.5F, 2),
          random.floats({sizes.tokens, sizes.width}, -0.02F, 0.02F)};
}

/// With all bits of one expert set, which makes NaNs of its values or scales.
inline ExpertLayer with_spoiled_expert(ExpertLayer op, int64_t expert) {
  for (Tensor* weight : {&op.gate->weight, &op.up.weight, &op.down.weight}) {
    std::vector<std::byte> bytes = bytes_of(weight->data());
    const int64_t size = std::ssize(bytes) / weight->size(0);
    std::fill_n(bytes.begin() + expert * size, size, std::byte{0xff});
    *weight = Tensor(TensorData(weight->shape(), weight->spec().stored_encoding(),
                                SharedBytes::own(std::move(bytes)), BlockOrder::row_major(),
                                weight->dtype()));
  }
  return op;
}

/// The same, with scores by which nobody chooses it.
inline ExpertLayer with_unchosen_spoiled_expert(ExpertLayer op, int expert) {
  op.scores = select(equal(iota(op.scores.size(1)), expert), -9, op.scores);
  return with_spoiled_expert(op, expert);
}

}  // namespace packlane::testing
