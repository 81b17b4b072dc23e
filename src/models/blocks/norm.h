#pragma once

#include "models/pass.h"

namespace packlane::models {

struct NormSettings {
  enum class Kind : uint8_t { kRms, kLayer };

  Kind kind = Kind::kRms;
  double epsilon = 0;
};

/// `stem`.weight, and for a layer norm `stem`.bias.
Block load_norm(Weights& weights, const std::string& stem, int64_t width,
                const NormSettings& settings);

}  // namespace packlane::models
