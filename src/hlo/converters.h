#pragma once

#include "packlane/hlo/emitter.h"

namespace packlane {

/// The converter to plain StableHLO for a primitive op, or null.
const Converter* find_converter(std::string_view op);

}  // namespace packlane
