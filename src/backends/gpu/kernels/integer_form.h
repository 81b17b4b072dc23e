// Finds in the code of a decoded group the form scale * code + offset, with codes that fit signed
// bytes. Four such codes then take one instruction to multiply.
#pragma once

#include "backends/gpu/language/arithmetic.h"

namespace packlane::gpu {

/// One group of a weight's row, ready to be multiplied.
struct WeightGroup {
  /// Neighbouring words of codes with the same factors.
  struct Run {
    size_t words;
    Scalar scale;
    std::optional<Scalar> offset;
  };

  /// Words of four codes each, or without runs the floats themselves.
  Scalars codes;
  std::vector<Run> runs = {};

  /// The same group, in which `replace` has been applied to each Scalar in turn.
  [[nodiscard]] WeightGroup map(const std::function<Scalar(Scalar)>& replace) const;
};

std::optional<WeightGroup> as_integers(const Scalars& values);

}  // namespace packlane::gpu
