// Rotary position embedding, with the scalings and defaults of llama.cpp.
#pragma once

#include <optional>

#include "models/keys.h"
#include "models/pass.h"

namespace packlane::models {

RopeSettings read_rope_settings(Keys& keys, RopePairs pairs, int64_t head_size,
                                int64_t trained_context);

double read_rope_base(Keys& keys, std::string_view name, double fallback);

double yarn_gain(double factor, double log_multiplier);

/// The rope without the scaling of a long context.
void remove_scaling(RopeSettings& rope);

/// Holds the tensors that divide each frequency, if the model has any.
class Rope {
 public:
  Rope(Weights& weights, const RopeSettings& settings);

  /// For the rows of the pass.
  const RotaryAngles& angles(Pass& pass) const;

 private:
  [[nodiscard]] Tensor divided(const Tensor& frequencies, bool is_long) const;

  RopeSettings settings_;
  /// Llama 3.1 stores its scaling this way.
  std::optional<Tensor> divisors_;
  /// LongRoPE's, for a cache within the original context and for a longer one.
  std::optional<Tensor> short_divisors_;
  std::optional<Tensor> long_divisors_;
};

}  // namespace packlane::models
