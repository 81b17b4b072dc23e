#pragma once

#include "models/description.h"

namespace packlane::models {

/// Loads the blocks that a description names, and joins them into a model.
Model assemble(const Description& description, Weights& weights, bool with_prediction_head);

}  // namespace packlane::models
