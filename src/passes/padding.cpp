#include "passes/padding.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "tensor/builtin_ops.h"
#include "ops/nn/decoder_ops.h"
#include "ops/nn/fused_linear.h"

namespace packlane {
namespace {

constexpr std::array kRowWiseOps = {&kAddOp,      &kMultiplyOp, &kSiluOp,
                                    &kGeluTanhOp, &kRmsNormOp,  &kLayerNormOp,
                                    &kHeadNormOp, &kSplitOp,    &kRotaryOp};

}  // namespace

void pass_spans_on(Graph& graph) {
  std::map<NodeId, Value> spans;
  const auto inherits = [&](NodeId id, Value source) {
    const Shape& shape = graph.spec({id}).shape;
    if (!spans.contains(source.node) || shape.size() != 2 || graph.spec(source).rank() == 0 ||
        graph.spec(source).shape[0] != shape[0]) {
      return false;
    }
    spans[id] = spans[source.node];
    return true;
  };
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node node = graph.nodes[id];
    if (node.op == &kValidRowsOp) {
      spans[node.inputs[0].node] = node.inputs[1];
      graph.replace_uses({id}, node.inputs[0]);
    } else if (node.op == &kAttentionOp) {
      spans[id] = node.inputs[kSpan];
    } else if (node.op == &kGatherOp && node.inputs.size() == 2) {
      if (inherits(id, node.inputs[1])) {
        graph.replace(id, kGatherOp, {node.inputs[0], node.inputs[1], spans[id]});
      }
    } else if (is_fused_linear(node.op)) {
      if (inherits(id, node.inputs[0])) {
        auto linear = LinearOperands<Value>::parse(node.inputs, node.attributes);
        linear.span = spans[id];
        auto [inputs, attributes] = linear.flatten();
        graph.replace(id, *node.op, std::move(inputs), std::move(attributes));
      }
    } else if (std::ranges::count(kRowWiseOps, node.op) > 0) {
      inherits(id, node.inputs[0]);
    }
  }
  graph.prune();
}

}  // namespace packlane
