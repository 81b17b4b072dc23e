#pragma once

#include "pipeline/program.h"

namespace packlane {

/// One line for each thing that costs memory, speed or quality. `batch` is the resolved `prefill`
/// or `embed`, which has every op that the other functions have.
std::vector<std::string> compile_report(const ModelProgram& program, const Graph& batch,
                                        const StableHloModule& module);

}  // namespace packlane
