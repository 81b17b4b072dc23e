#include "backends/cpu/backend.h"

#include <algorithm>

#include "backends/cpu/formats.h"

/// One line for each emitter. NAME stands for a function `std::vector<Kernel> NAME_kernels()`.
#define PACKLANE_CPU_EMITTERS(X) \
  X(attention)                   \
  X(copy_slot)                   \
  X(dense_attention)             \
  X(experts)                     \
  X(gather)                      \
  X(linear)                      \
  X(recurrence)                  \
  X(rows)

namespace packlane {
namespace cpu {
#define PACKLANE_DECLARE(name) std::vector<Kernel> name##_kernels();
PACKLANE_CPU_EMITTERS(PACKLANE_DECLARE)
#undef PACKLANE_DECLARE
}  // namespace cpu

const Backend& cpu_backend() {
  static const Backend kBackend = [] {
    Backend backend = {
        .takes_matrix =
            [](const TensorSpec& matrix) { return kernel_object_for(matrix).has_value(); },
        .skips_padding = true};
#define PACKLANE_ADD(name) \
  std::ranges::copy(cpu::name##_kernels(), std::back_inserter(backend.kernels));
    PACKLANE_CPU_EMITTERS(PACKLANE_ADD)
#undef PACKLANE_ADD
    return backend;
  }();
  return kBackend;
}

const Backend& amx_backend() {
  static const Backend kBackend = [] {
    constexpr double kBf16Tolerance = 0.02;
    Backend backend = cpu_backend();
    backend.has_prompt_core = true;
    for (Kernel& kernel : backend.kernels) {
      kernel.tolerance = std::max(kernel.tolerance, kBf16Tolerance);
    }
    return backend;
  }();
  return kBackend;
}

}  // namespace packlane
