// The targets that the registry starts with. Each back end's folder defines one of these functions.
#pragma once

#include <string>
#include <vector>

#include "packlane/passes/passes.h"

namespace packlane {

/// Within a CPU family, the slowest comes first.
std::vector<Target> cpu_targets();
std::vector<Target> gpu_targets();
std::vector<Target> xla_targets();

/// Whether this names a CPU target that exists only for its kernels, which this build lacks.
bool is_unbuilt_cpu_target(std::string_view name);

}  // namespace packlane
