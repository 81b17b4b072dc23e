#include "passes/tuned_support.h"

#include <algorithm>
#include <cctype>

#include "kernels/abi.h"
#include "kernels/objects.h"
#include "tensor/builtin_ops.h"
#include "tensor/decoder_ops.h"
#include "tensor/fused_linear.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

bool is_tuned_matrix(const TensorSpec& matrix) {
  const BlockOrder needed =
      matrix.stored_encoding().is_per_element() ? BlockOrder::row_major() : tuned_feed_order();
  return kernel_object_for(matrix) && matrix.stored_order() == needed;
}

}  // namespace

BlockOrder tuned_feed_order() {
  return BlockOrder::row_tiles(kernels::kTileRows);
}

std::optional<std::string> kernel_object_for(const TensorSpec& matrix) {
  const TensorEncoding encoding = matrix.stored_encoding();
  const Format* format = format_of(matrix);
  if (format == nullptr || matrix.rank() != 2 || encoding.is_opaque() ||
      (!encoding.is_per_element() && matrix.shape[1] % kernels::kGroupSize != 0)) {
    return std::nullopt;
  }
  std::string name = format->name;
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::tolower(letter); });
  const bool is_built =
      std::ranges::count(kernels::embedded_objects(), name, &kernels::Object::name) > 0;
  return is_built ? std::optional(name) : std::nullopt;
}

bool is_tuned_cache(const TensorSpec& cache) {
  const auto context = static_cast<size_t>(cache.shape[1]);
  const auto head_size = static_cast<size_t>(cache.shape[2]);
  return cache.dtype == DType::kF16 && context % kernels::kContextStep == 0 &&
         head_size % kernels::kHeadSizeStep == 0 && head_size <= kernels::kMaxHeadSize;
}

bool has_tuned_kernel(const Graph& graph, const Node& node) {
  if (node.op == &kGatherOp) {
    return is_tuned_matrix(graph.spec(node.inputs[0]));
  }
  if (node.op == &kLinearOp || node.op == &kGatedLinearOp) {
    const auto operands =
        LinearOperands<TensorSpec>::parse(graph.input_specs(node), node.attributes);
    return std::ranges::all_of(operands.weights, is_tuned_matrix);
  }
  if (node.op == &kAttentionOp) {
    const TensorSpec& keys = graph.spec(node.inputs[kKeyCache]);
    const TensorSpec& values = graph.spec(node.inputs[kValueCache]);
    return is_tuned_cache(keys) && keys.stored_order() == tuned_feed_order() &&
           is_tuned_cache(values) && !values.is_packed();
  }
  return false;
}

}  // namespace packlane
