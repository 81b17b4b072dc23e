#include "passes/padding.h"

#include <map>

#include "ops/nn/batch.h"

namespace packlane {
namespace {

using Spans = std::map<Value, Value>;

/// The span of an operand whose rows are those of the op's results.
std::optional<Value> inherited_span(const Graph& graph, const Node& node, const Spans& spans) {
  const TensorSpecs operands = graph.input_specs(node);
  const TensorSpec& result = node.outputs[0];
  for (size_t i = 0; i < operands.size() && result.rank() > 0; ++i) {
    if (spans.contains(node.inputs[i]) && operands[i].rank() > 0 &&
        operands[i].shape[0] == result.shape[0] &&
        node.op->is_row_wise(operands, node.attributes, i)) {
      return spans.at(node.inputs[i]);
    }
  }
  return std::nullopt;
}

}  // namespace

void pass_spans_on(Graph& graph) {
  Spans spans;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.op == &kValidRowsOp) {
      spans[node.inputs[0]] = node.inputs[1];
      graph.replace_uses({id}, node.inputs[0]);
    }
    if (node.op == nullptr || node.op->is_row_wise == nullptr) {
      continue;
    }
    NamedOperands<Value> call(node.inputs, node.attributes);
    const std::optional<Value> span =
        call.has("span") ? call["span"] : inherited_span(graph, node, spans);
    if (!span) {
      continue;
    }
    const size_t updated = updated_operands(*node.op, node.attributes).size();
    for (size_t result = 0; result + updated < node.outputs.size(); ++result) {
      spans[{id, result}] = *span;
    }
    if (node.op->skips_padding && !call.has("span")) {
      call.add("span", span);
      graph.replace(id, *node.op, call.values(), call.attributes);
    }
  }
  graph.prune();
}

}  // namespace packlane
