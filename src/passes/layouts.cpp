#include "packlane/passes/passes.h"
#include "backends/cpu/tuned_support.h"
#include "tensor/builtin_ops.h"
#include "ops/nn/decoder_ops.h"

namespace packlane {
namespace {

void fill_in_order(Node& source, std::optional<BlockOrder> order) {
  if (!source.outputs[0].block_order()) {
    source.outputs[0] = source.outputs[0].with_block_order(order);
  }
}

void fill_in_feed_order(Node& source, int64_t rank, std::optional<BlockOrder> order) {
  const TensorSpec& spec = source.outputs[0];
  if (source.kind == NodeKind::kWeight && spec.rank() == rank &&
      !spec.stored_encoding().is_per_element() && spec.stored_encoding().divides_rows(spec.shape)) {
    fill_in_order(source, order);
  }
}

void fill_in_cache_orders(Node& keys, Node& values, bool has_kernels) {
  if (keys.kind == NodeKind::kState && has_kernels && is_tuned_cache(keys.outputs[0]) &&
      is_tuned_cache(values.outputs[0])) {
    fill_in_order(keys, tuned_feed_order());
  }
  for (Node* cache : {&keys, &values}) {
    if (cache->kind == NodeKind::kState && cache->outputs[0].is_packed()) {
      fill_in_order(*cache, BlockOrder::row_major());
    }
  }
}

}  // namespace

void LayoutAssignmentPass::run(Graph& graph) const {
  if (!target_) {
    return;
  }
  for (Node& node : graph.nodes) {
    fill_in_feed_order(node, 2, target_->feed_order);
    if (node.op == &kExpertsOp) {
      for (const Value input : node.inputs) {
        fill_in_feed_order(graph.nodes[input.node], 3, target_->feed_order);
      }
    } else if (node.op == &kAttentionOp) {
      fill_in_cache_orders(graph.nodes[node.inputs[kKeyCache].node],
                           graph.nodes[node.inputs[kValueCache].node], has_cpu_kernels(*target_));
    } else if (node.op == &kCopySlotOp) {
      fill_in_cache_orders(graph.nodes[node.inputs[0].node], graph.nodes[node.inputs[1].node],
                           has_cpu_kernels(*target_));
    }
  }
}

}  // namespace packlane
