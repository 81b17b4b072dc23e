// Which weights and which ops the CUDA kernels take.
#pragma once

#include <optional>
#include <string>

#include "packlane/graph/graph.h"

namespace packlane {

/// The PTX object for a matrix's format, if the matrix is in the kernels' order.
std::optional<std::string> cuda_object_for(const TensorSpec& matrix);

/// Whether the op is a `matmul` or a `gather` of such a matrix, or is fused around such a `matmul`.
bool uses_cuda_kernel(const Graph& graph, const Node& node);

/// Whether it is the latter. Its norms, biases and gates then stay StableHLO.
bool has_cuda_kernels_inside(const Node& node);

/// The decomposition of such an op, with its products marked as tuned.
Graph with_cuda_kernels(Graph decomposition);

}  // namespace packlane
