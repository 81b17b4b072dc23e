// Whether the AMX core can be trusted on this machine.
#pragma once

#include "kernels/abi/matmul.h"

namespace packlane {

/// One core's kernels for Q4_0.
struct MatmulCore {
  kernels::Function<kernels::PrepareRows>* prepare;
  kernels::Function<kernels::Matmul>* multiply;
};

/// Whether the two give the same product but for rounding. It runs them in a child process, so one
/// that crashes only fails the check.
bool cores_agree(const MatmulCore& trusted, const MatmulCore& tried);

/// Whether the CPU has the tiles, Linux grants them, and the core agrees with the VNNI kernels. The
/// CPU must have those. The answer is found once.
bool has_working_amx();

}  // namespace packlane
