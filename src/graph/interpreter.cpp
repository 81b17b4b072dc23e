#include "graph/interpreter.h"

#include "tensor/recorder.h"
#include "tensor/storage.h"

namespace packlane {

Tensor Interpreter::state_of(const TensorSpec& spec) {
  const std::string name = spec.identity().value();
  return (states_.contains(name) ? states_.find(name)
                                 : states_.emplace(name, empty_state(spec)).first)
      ->second;
}

Tensors Interpreter::run(const Graph& graph, const Tensors& inputs, const Observer& observe) {
  const RecorderScope eager(nullptr);
  std::vector<Tensors> values(graph.nodes.size());
  const auto fetch = [&values](const std::vector<Value>& wanted) {
    Tensors tensors;
    for (const Value value : wanted) {
      tensors.push_back(values[value.node].at(value.result));
    }
    return tensors;
  };
  size_t next_input = 0;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.kind == NodeKind::kInput) {
      values[id] = {inputs.at(next_input++)};
    } else if (node.data) {
      values[id] = {Tensor(*node.data)};
    } else if (node.kind == NodeKind::kState) {
      values[id] = {state_of(node.outputs[0])};
    } else {
      const Tensors operands = fetch(node.inputs);
      values[id] = apply_op(*node.op, operands, node.attributes);
      if (observe) {
        observe(id, operands, values[id]);
      }
    }
  }
  for (const Graph::Update& update : graph.updates) {
    states_.insert_or_assign(graph.spec(update.state).identity().value(), fetch({update.value})[0]);
  }
  return fetch(graph.outputs);
}

}  // namespace packlane
