#include "graph/retrace.h"

#include <algorithm>

namespace packlane {

Tensor weight_of(const Node& node) {
  return Tensor(node.data.value()).with_spec(node.outputs[0]);
}

Graph retrace(const Graph& graph, const Rewrite& rewrite) {
  Trace trace(graph.name);
  std::vector<Tensors> values;
  const auto traced = [&values](Value value) { return values[value.node].at(value.result); };
  const auto all_traced = [&traced](const std::vector<Value>& wanted) {
    Tensors tensors;
    std::ranges::transform(wanted, std::back_inserter(tensors), traced);
    return tensors;
  };
  for (const Node& node : graph.nodes) {
    const TensorSpec& spec = node.outputs[0];
    if (node.kind == NodeKind::kInput) {
      values.push_back({trace.input(spec)});
    } else if (node.kind == NodeKind::kState) {
      values.push_back({trace.state(spec.identity().value(), spec)});
    } else if (node.kind == NodeKind::kWeight) {
      values.push_back({weight_of(node)});
    } else {
      const Tensors operands = all_traced(node.inputs);
      const std::optional<Tensors> results = rewrite(node, operands);
      values.push_back(results ? *results : apply_op(*node.op, operands, node.attributes));
    }
  }
  for (const Graph::Update& update : graph.updates) {
    trace.update(traced(update.state), traced(update.value));
  }
  Graph result = build_graph(trace.finish(all_traced(graph.outputs)));
  result.prune();
  return result;
}

}  // namespace packlane
