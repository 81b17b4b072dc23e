#pragma once

#include "models/pass.h"

namespace packlane::models {

struct NormSettings {
  enum class Kind : uint8_t { kRms, kLayer };
  /// The tensors that a norm has. Only a layer norm can have a bias.
  enum class Parameters : uint8_t { kAll, kOptionalBias, kNone };

  Kind kind = Kind::kRms;
  double epsilon = 0;
  Parameters parameters = Parameters::kAll;
};

/// `stem`.weight, and for a layer norm `stem`.bias.
Block load_norm(Weights& weights, const std::string& stem, int64_t width,
                const NormSettings& settings);

/// The same for each head of a row. The weight is [head size], or [heads, head size] if `heads` is
/// above 1.
Block load_head_norm(Weights& weights, const std::string& stem, int64_t heads, int64_t head_size,
                     const NormSettings& settings);

}  // namespace packlane::models
