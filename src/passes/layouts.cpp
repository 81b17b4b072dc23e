#include "packlane/passes/passes.h"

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

}  // namespace

void LayoutAssignmentPass::run(Graph& graph) const {
  if (!target_) {
    return;
  }
  for (Node& node : graph.nodes) {
    fill_in_feed_order(node, 2, target_->feed_order);
    const Kernel* kernel = target_->active_backend().find(node.op);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      Node& source = graph.nodes[node.inputs[i].node];
      if (node.op->is_product) {
        fill_in_feed_order(source, 3, target_->feed_order);
      }
      if (source.kind != NodeKind::kState) {
        continue;
      }
      if (kernel != nullptr && kernel->state_order != nullptr) {
        fill_in_order(source, kernel->state_order(graph.input_specs(node), node.attributes, i));
      }
      if (source.outputs[0].is_packed()) {
        fill_in_order(source, BlockOrder::row_major());
      }
    }
  }
}

}  // namespace packlane
