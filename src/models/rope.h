// Rotary position embedding, with the scalings and defaults of llama.cpp.
#pragma once

#include <optional>
#include <vector>

#include "models/keys.h"
#include "models/weights.h"

namespace packlane::models {

/// What the keys under "rope." say.
struct RopeSettings {
  /// For each pair, radians a position.
  std::vector<float> frequencies;
  /// Multiplies the sines and cosines.
  double magnitude = 1;
  /// As in RotaryAngles. The architecture decides it, not a key.
  bool pairs_halves = false;
};

RopeSettings read_rope_settings(Keys& keys, int64_t rotated_size, int64_t trained_context);

class Rope {
 public:
  Rope(const RopeSettings& settings, Weights& weights);

  /// For `rows` positions, from the first of the span.
  [[nodiscard]] RotaryAngles angles(int64_t rows, const Tensor& span) const;

 private:
  Tensor frequencies_;
  /// One for each frequency. Llama 3.1 stores its scaling this way.
  std::optional<Tensor> divisors_;
  double magnitude_;
  bool pairs_halves_;
};

}  // namespace packlane::models
