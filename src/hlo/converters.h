#pragma once

#include "packlane/hlo/emitter.h"

namespace packlane {

/// The converter to plain StableHLO for a primitive op, or null.
const Converter* find_converter(std::string_view op);

/// The dispatches for a node that was assigned to the tuned kernels.
SsaValues convert_tuned(ConversionContext& context, const Node& node, const SsaValues& operands);

}  // namespace packlane
