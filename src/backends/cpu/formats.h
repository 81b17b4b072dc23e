// Which stored forms the CPU kernels take.
#pragma once

#include <optional>
#include <string>

#include "backends/tolerances.h"
#include "kernels/abi/attention.h"
#include "packlane/passes/backend.h"

namespace packlane {

BlockOrder tuned_feed_order();

/// The kernel object for the format of a matrix, or of a stack of experts, whatever its block
/// order.
std::optional<std::string> kernel_object_for(const TensorSpec& matrix);

/// The kernels of a matrix that they are known to take.
struct FormatKernels {
  explicit FormatKernels(const TensorSpec& matrix, bool on_amx = false);

  std::string object;
  /// Of the kernels' names.
  std::string prefix;
  bool is_dense;
  /// What a buffer of prepared activations needs beyond their own bytes.
  size_t slack_bytes;
};

/// For a matrix that has kernels. F16 and F32 would lose bits in bf16.
bool amx_takes(const TensorSpec& matrix);

/// Why the kernels do not take the first of the operands with these roles, if there is a reason.
std::optional<Obstacle> matrix_obstacle(const TensorSpecs& operands, const Attributes& attributes,
                                        std::initializer_list<std::string_view> roles);

/// What the attention kernel calls this cache's encoding, if it takes it.
std::optional<kernels::CacheKind> cache_kind_of(const TensorSpec& cache);

}  // namespace packlane
