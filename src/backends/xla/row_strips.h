// XLA expands a weight to floats before a product, and may expand all weights before the first
// one. A loop over strips of rows leaves it room for only one strip.
#pragma once

#include "packlane/hlo/emitter.h"

namespace packlane {

/// Whether the node multiplies by a matrix that is not f32, and whose rows can be taken apart.
bool needs_row_strips(const Node& node, const SsaValues& operands);

/// Each step takes a strip from each device's share of the rows, so that no weight has to move.
SsaValue multiply_by_row_strips(ConversionContext& context, const Node& node,
                                const SsaValues& operands, int64_t devices);

}  // namespace packlane
