// StableHLO ops that hold regions.
#pragma once

#include <functional>

#include "packlane/hlo/emitter.h"

namespace packlane {

/// Writes a `stablehlo.while` that runs for as long as its first value, an i32 scalar, is below
/// `end`. `body` writes one step, from the current values to the next. Gives the last values.
SsaValues emit_while(ConversionContext& context, const SsaValues& initial, const SsaValue& end,
                     const std::function<SsaValues(const SsaValues&)>& body);

}  // namespace packlane
