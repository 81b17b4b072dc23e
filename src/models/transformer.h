#pragma once

#include <memory>

#include "models/description.h"

namespace packlane::models {

/// `context` is as in ModelSource.
std::unique_ptr<Decoder> make_transformer(const std::string& architecture,
                                          const TransformerDescription& description,
                                          Weights& weights, std::optional<int64_t> context);

}  // namespace packlane::models
