// The speed of one format's kernels, called as a compiled module calls them.
#pragma once

#include <optional>
#include <string>

#include "packlane/tensor/format.h"
#include "timing.h"

namespace packlane::bench {

struct KernelRates {
  /// Of packed bytes.
  double matvec_gb_per_second;
  double matvec_gops;
  double matmul_gops;
};

/// Nothing for a format without tuned kernels.
std::optional<KernelRates> measure_kernels(const Format& format, const std::string& instruction_set,
                                           const Settings& settings);

}  // namespace packlane::bench
