// The targets that the registry starts with.
#pragma once

#include <string>
#include <vector>

#include "packlane/passes/passes.h"

namespace packlane {

/// Within a CPU family, the slowest comes first.
std::vector<Target> cpu_targets();
std::vector<Target> gpu_targets();

/// Whether this names a CPU target that exists only for its kernels, which this build lacks.
bool is_unbuilt_cpu_target(std::string_view name);

}  // namespace packlane
