// Which stored forms the CPU kernels take.
#pragma once

#include <optional>
#include <string>

#include "kernels/abi/attention.h"
#include "packlane/passes/backend.h"

namespace packlane {

/// Rounding activations to 8 bits costs about 0.01, and more next to an outlier.
inline constexpr double kRoundedActivationsTolerance = 0.1;

BlockOrder tuned_feed_order();

/// The kernel object for the format of a matrix, or of a stack of experts, whatever its block
/// order.
std::optional<std::string> kernel_object_for(const TensorSpec& matrix);

/// The kernels of a matrix that they are known to take.
struct FormatKernels {
  explicit FormatKernels(const TensorSpec& matrix);

  std::string object;
  bool is_dense;
};

/// Why the kernels do not take the first of the operands with these roles, if there is a reason.
std::optional<Obstacle> matrix_obstacle(const TensorSpecs& operands, const Attributes& attributes,
                                        std::initializer_list<std::string_view> roles);

/// What the attention kernel calls this cache's encoding, if it takes it.
std::optional<kernels::CacheKind> cache_kind_of(const TensorSpec& cache);

}  // namespace packlane
