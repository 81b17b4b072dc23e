// Which stored forms and which ops the tuned kernels take.
#pragma once

#include <optional>
#include <string>

#include "kernels/abi/abi.h"
#include "packlane/passes/passes.h"

namespace packlane {

inline constexpr std::string_view kTunedBackend = "tuned";
inline constexpr std::string_view kPortableBackend = "portable";

BlockOrder tuned_feed_order();

/// A GPU's kernels do less: cuda_support.h says what.
bool has_cpu_kernels(const Target& target);

/// The kernel object for the format of a matrix, or of a stack of experts, whatever its block
/// order.
std::optional<std::string> kernel_object_for(const TensorSpec& matrix);

/// Whether a model can use the weight in its stored format.
bool can_compute_on(const TensorSpec& weight, bool has_tuned_kernels);

/// Whether the attention kernel takes a cache of this shape and type.
bool is_tuned_cache(const TensorSpec& cache);

bool has_tuned_kernel(const Graph& graph, const Node& node);

/// What the attention kernel calls this cache's encoding, if it takes it.
std::optional<kernels::CacheKind> cache_kind_of(const TensorSpec& cache);

}  // namespace packlane
