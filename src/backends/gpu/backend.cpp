#include "backends/gpu/backend.h"

#include <algorithm>

#include "backends/gpu/kernels/general.h"
#include "backends/tolerances.h"

/// One line for each emitter. NAME stands for a function `std::vector<Kernel> NAME_kernels()`.
#define PACKLANE_GPU_EMITTERS(X) \
  X(attention)                   \
  X(copy_slot)                   \
  X(experts)                     \
  X(gather)                      \
  X(linear)                      \
  X(recurrence)

namespace packlane::gpu {

#define PACKLANE_DECLARE(name) std::vector<Kernel> name##_kernels();
PACKLANE_GPU_EMITTERS(PACKLANE_DECLARE)
#undef PACKLANE_DECLARE

const Backend& backend_for(const Profile& profile) {
  static const Backend kExact = [] {
    Backend backend = {.skips_padding = true, .has_prompt_core = true, .fallback = general_kernel};
#define PACKLANE_ADD(name) std::ranges::copy(name##_kernels(), std::back_inserter(backend.kernels));
    PACKLANE_GPU_EMITTERS(PACKLANE_ADD)
#undef PACKLANE_ADD
    return backend;
  }();
  static const Backend kRounding = [] {
    Backend backend = kExact;
    for (Kernel& kernel : backend.kernels) {
      kernel.tolerance = kernel.op->is_product ? kRoundedActivationsTolerance : 0;
    }
    return backend;
  }();
  return profile.byte_dot == ByteDot::kNone ? kExact : kRounding;
}

}  // namespace packlane::gpu
