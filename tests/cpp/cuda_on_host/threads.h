// A CUDA launch on a CPU. The threads of a block take turns, each running up to its next barrier.
#pragma once

#include <functional>

#include "kernels/abi/cuda.h"

namespace packlane::testing {

struct LaunchIndex {
  uint32_t x;
  uint32_t y;
};

// NOLINTBEGIN: the names are CUDA's.
inline LaunchIndex threadIdx;
inline LaunchIndex blockIdx;
// NOLINTEND

extern "C" void packlane_launch(kernels::cuda::Grid grid, const std::function<void()>& kernel);
void wait_for_other_threads();

}  // namespace packlane::testing
