#pragma once

#include <string_view>

#include "packlane/passes/passes.h"

namespace packlane {

/// Its modules have no globals: weights are arguments, and states are arguments and results.
inline constexpr std::string_view kXlaTarget = "xla";

Target xla_target();

}  // namespace packlane
