#pragma once

#include <span>

#include "packlane/pipeline/compile.h"

namespace packlane {

/// One line for each thing in these functions of the module that costs memory, speed or quality.
std::vector<std::string> compile_report(std::span<const ResolvedComputeGraph> functions,
                                        const Target& target, const CompileOptions& options,
                                        const StableHloModule& module);

}  // namespace packlane
