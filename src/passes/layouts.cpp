#include "packlane/passes/passes.h"
#include "passes/tuned_support.h"
#include "tensor/builtin_ops.h"
#include "tensor/decoder_ops.h"

namespace packlane {
namespace {

void fill_in_order(Node& source, std::optional<BlockOrder> order) {
  if (!source.outputs[0].block_order()) {
    source.outputs[0] = source.outputs[0].with_block_order(order);
  }
}

}  // namespace

void LayoutAssignmentPass::run(Graph& graph) const {
  if (!target_) {
    return;
  }
  for (Node& node : graph.nodes) {
    const TensorSpec& spec = node.outputs[0];
    if (node.kind == NodeKind::kWeight && spec.rank() == 2 &&
        !spec.stored_encoding().is_per_element() &&
        spec.stored_encoding().divides_rows(spec.shape)) {
      fill_in_order(node, target_->feed_order);
    } else if (node.op == &kAttentionOp && target_->tuned_kernels) {
      Node& keys = graph.nodes[node.inputs[kKeyCache].node];
      if (keys.kind == NodeKind::kState && is_tuned_cache(keys.outputs[0])) {
        fill_in_order(keys, tuned_feed_order());
      }
    }
  }
}

}  // namespace packlane
