#include "backends/cpu/tuned_support.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "kernels/abi/abi.h"
#include "kernels/abi/experts.h"
#include "kernels/abi/objects.h"
#include "tensor/builtin_ops.h"
#include "ops/nn/decoder_ops.h"
#include "ops/nn/experts.h"
#include "ops/nn/fused_linear.h"
#include "tensor/storage.h"
#include "tensor/turbo_quant.h"

namespace packlane {
namespace {

bool is_tuned_matrix(const TensorSpec& matrix) {
  const BlockOrder needed =
      matrix.stored_encoding().is_per_element() ? BlockOrder::row_major() : tuned_feed_order();
  return kernel_object_for(matrix) && matrix.stored_order() == needed;
}

bool are_tuned_caches(const TensorSpec& keys, const TensorSpec& values) {
  return is_tuned_cache(keys) && keys.stored_order() == tuned_feed_order() &&
         is_tuned_cache(values) && values.stored_order() == BlockOrder::row_major();
}

}  // namespace

BlockOrder tuned_feed_order() {
  return BlockOrder::row_tiles(kernels::kTileRows);
}

bool has_cpu_kernels(const Target& target) {
  return target.tuned_kernels && target.device == "cpu";
}

std::optional<std::string> kernel_object_for(const TensorSpec& matrix) {
  const TensorEncoding encoding = matrix.stored_encoding();
  const Format* format = format_of(matrix);
  // The kernels find a trailer after the last row that they are given, so not for one expert.
  const bool is_stack = matrix.rank() == 3 && encoding.trailer_bytes() == 0;
  if (format == nullptr || (matrix.rank() != 2 && !is_stack) || encoding.is_opaque() ||
      (!encoding.is_per_element() && matrix.shape.back() % kernels::kGroupSize != 0)) {
    return std::nullopt;
  }
  const std::string name = lowercase(format->name);
  const bool is_built =
      std::ranges::count(kernels::embedded_objects(), name, &kernels::Object::name) > 0;
  return is_built ? std::optional(name) : std::nullopt;
}

bool can_compute_on(const TensorSpec& weight, bool has_tuned_kernels) {
  if (weight.rank() != 2 && weight.rank() != 3) {
    return !weight.is_packed();
  }
  return has_tuned_kernels ? kernel_object_for(weight).has_value() : format_of(weight) != nullptr;
}

std::optional<kernels::CacheKind> cache_kind_of(const TensorSpec& cache) {
  using kernels::CacheKind;
  const TensorEncoding encoding = cache.stored_encoding();
  if (turbo_quant::is_turbo_quant(encoding)) {
    return turbo_quant::has_residual(encoding) ? CacheKind::kPolarQjl : CacheKind::kPolar;
  }
  if (encoding.kind() == "Q8_0" || encoding.kind() == "Q4_0") {
    return CacheKind::kScaled;
  }
  return cache.dtype == DType::kF16 ? std::optional(CacheKind::kF16) : std::nullopt;
}

bool is_tuned_cache(const TensorSpec& cache) {
  const auto context = static_cast<size_t>(cache.shape[1]);
  const auto head_size = static_cast<size_t>(cache.shape[2]);
  return cache_kind_of(cache) && context % kernels::kContextStep == 0 &&
         head_size % kernels::kHeadSizeStep == 0 && head_size <= kernels::kMaxHeadSize;
}

bool has_tuned_kernel(const Graph& graph, const Node& node) {
  if (node.op == &kGatherOp) {
    const TensorSpec& table = graph.spec(node.inputs[0]);
    return table.rank() == 2 && is_tuned_matrix(table);
  }
  if (is_fused_linear(node.op)) {
    const auto operands =
        LinearOperands<TensorSpec>::parse(graph.input_specs(node), node.attributes);
    return std::ranges::all_of(operands.weights, is_tuned_matrix);
  }
  if (node.op == &kExpertsOp) {
    const auto experts =
        ExpertOperands<TensorSpec>::parse(graph.input_specs(node), node.attributes);
    return std::cmp_less_equal(experts.scores.shape[1], kernels::kMaxRoutedExperts) &&
           is_tuned_matrix(experts.gate.weight) && is_tuned_matrix(experts.up.weight) &&
           is_tuned_matrix(experts.down.weight);
  }
  if (node.op == &kAttentionOp) {
    return are_tuned_caches(graph.spec(node.inputs[kKeyCache]),
                            graph.spec(node.inputs[kValueCache]));
  }
  if (node.op == &kCopySlotOp) {
    return are_tuned_caches(graph.spec(node.inputs[0]), graph.spec(node.inputs[1]));
  }
  return false;
}

}  // namespace packlane
