// The targets that the registry starts with.
#pragma once

#include <string>
#include <vector>

#include "packlane/passes/passes.h"

/// One line for each back end besides the CPU's. NAME stands for a function `NAME_targets`.
#define PACKLANE_DEVICE_BACKENDS(X) \
  X(gpu)                            \
  X(xla)                            \
  X(stablehlo)

namespace packlane {

/// Within a CPU family, the slowest comes first.
std::vector<Target> cpu_targets();
/// Puts them into the registry again, once more of them have kernels.
void refresh_cpu_targets();

#define PACKLANE_DECLARE(name) std::vector<Target> name##_targets();
PACKLANE_DEVICE_BACKENDS(PACKLANE_DECLARE)
#undef PACKLANE_DECLARE

bool is_gpu(const Target& target);
/// A GPU's target, for the chip in its name, with its kernels or on the portable lowering.
Target with_gpu_lowering(Target target, bool is_tuned);

/// Whether this names a CPU target that exists only for its kernels, which this build lacks.
bool is_unbuilt_cpu_target(std::string_view name);

}  // namespace packlane
