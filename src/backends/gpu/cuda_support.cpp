#include "backends/gpu/cuda_support.h"

#include <algorithm>

#include "base/text.h"
#include "kernels/abi/cuda.h"
#include "kernels/abi/objects.h"
#include "backends/cpu/tuned_support.h"
#include "tensor/builtin_ops.h"
#include "ops/nn/decoder_ops.h"
#include "ops/nn/fused_linear.h"

namespace packlane {

std::optional<std::string> cuda_object_for(const TensorSpec& matrix) {
  const std::optional<std::string> name = kernel_object_for(matrix);
  const bool is_taken = name && matrix.rank() == 2 && matrix.stored_order() == tuned_feed_order() &&
                        kernels::find_object(kernels::cuda::kInstructionSet, *name);
  return is_taken ? name : std::nullopt;
}

bool uses_cuda_kernel(const Graph& graph, const Node& node) {
  const auto is_taken = [](const TensorSpec& matrix) {
    return cuda_object_for(matrix).has_value();
  };
  const TensorSpecs operands = graph.input_specs(node);
  if (has_cuda_kernels_inside(node)) {
    return std::ranges::any_of(LinearOperands<TensorSpec>::parse(operands, node.attributes).weights,
                               is_taken);
  }
  if (node.op == &kMatmulOp) {
    return node.attributes.flag("transposed") && is_taken(operands[1]);
  }
  return node.op == &kGatherOp && is_taken(operands[0]);
}

bool has_cuda_kernels_inside(const Node& node) {
  return is_fused_linear(node.op);
}

Graph with_cuda_kernels(Graph decomposition) {
  for (Node& node : decomposition.nodes) {
    if (uses_cuda_kernel(decomposition, node)) {
      node.backend = kTunedBackend;
    }
  }
  return decomposition;
}

}  // namespace packlane
