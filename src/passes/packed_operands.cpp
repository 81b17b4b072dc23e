#include "passes/packed_operands.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {

void PackedOperandsPass::run(Graph& graph) const {
  std::map<Value, Value> decoded;
  const size_t count = graph.nodes.size();
  for (NodeId id = 0; id < count; ++id) {
    if (graph.nodes[id].kind != NodeKind::kOp) {
      continue;
    }
    Node node = graph.nodes[id];
    const TensorSpecs operands = graph.input_specs(node);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (operands[i].is_packed() && !reads_packed(*node.op, operands, node.attributes, i)) {
        if (!decoded.contains(node.inputs[i])) {
          decoded.emplace(node.inputs[i], graph.add(kDecodeOp, {node.inputs[i]}));
        }
        node.inputs[i] = decoded.at(node.inputs[i]);
      }
    }
    // The ops after this one must see whether its results are still packed.
    if (std::ranges::any_of(node.outputs, &TensorSpec::is_packed)) {
      node.outputs = node.op->infer(graph.input_specs(node), node.attributes);
    }
    graph.nodes[id] = std::move(node);
  }
}

std::string origin_name(const Graph& graph, Value value) {
  for (;; value = graph.nodes[value.node].inputs[0]) {
    if (const auto identity = graph.spec(value).identity()) {
      return *identity;
    }
    if (graph.nodes[value.node].inputs.empty()) {
      return text("an unnamed ", graph.nodes[value.node].name());
    }
  }
}

std::string to_string(const Expansion& expansion) {
  return text("tensor ", in_quotes(expansion.tensor), " (", expansion.encoding, ") is decoded to ",
              size_text(expansion.bytes), " of floats: ", expansion.reason);
}

std::vector<Expansion> find_expansions(const Graph& graph) {
  std::vector<Expansion> expansions;
  for (const Edge& edge : graph.edges()) {
    const Node& producer = graph.nodes[edge.source.node];
    if (producer.op != &kDecodeOp) {
      continue;
    }
    const Expansion expansion = {
        origin_name(graph, producer.inputs[0]), storage_name(graph.spec(producer.inputs[0])),
        edge.spec.stored_bytes(),
        text("this ", graph.nodes[edge.consumer].name(), " cannot work on whole blocks")};
    if (std::ranges::count(expansions, expansion) == 0) {
      expansions.push_back(expansion);
    }
  }
  return expansions;
}

void refuse_expansions(const Graph& graph) {
  std::vector<std::string> lines;
  for (const Expansion& expansion : find_expansions(graph)) {
    lines.push_back(to_string(expansion));
  }
  if (!lines.empty()) {
    fail("function ", in_quotes(graph.name),
         " cannot keep its tensors packed: ", join(lines, "; "));
  }
}

}  // namespace packlane
