#include "passes/packed_operands.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "ops/packed/typed_weight.h"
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
  const auto add = [&](Value packed, const std::string& reason) {
    const TensorSpec& spec = graph.spec(packed);
    const Expansion expansion = {origin_name(graph, packed), storage_name(spec),
                                 TensorSpec{spec.shape}.stored_bytes(), reason};
    if (std::ranges::count(expansions, expansion) == 0) {
      expansions.push_back(expansion);
    }
  };
  for (const Edge& edge : graph.edges()) {
    const Node& producer = graph.nodes[edge.source.node];
    const Node& consumer = graph.nodes[edge.consumer];
    if (producer.op == &kDecodeOp) {
      add(producer.inputs[0], text("this ", consumer.name(), " cannot work on whole blocks"));
    } else if (producer.op == &kDequantizeOp) {
      add(producer.inputs[0], text("this ", consumer.name(), " cannot read typed tensors"));
    } else if (std::ranges::count(consumer.decoded_operands, edge.operand) > 0) {
      add(edge.source, text("in the order ", edge.spec.stored_order().name(),
                            ", each product first decodes its matrix, which is slow"));
    }
  }
  return expansions;
}

std::vector<std::string> summarize(const std::vector<Expansion>& expansions) {
  std::map<std::pair<std::string, std::string>, std::vector<Expansion>> by_cause;
  for (const Expansion& expansion : expansions) {
    by_cause[{expansion.reason, expansion.encoding}].push_back(expansion);
  }
  std::vector<std::string> lines;
  lines.reserve(by_cause.size());
  for (const auto& [cause, alike] : by_cause) {
    lines.push_back(to_string(alike[0]) +
                    (alike.size() > 1 ? text(" (and ", alike.size() - 1, " more such)") : ""));
  }
  return lines;
}

void refuse_expansions(const Graph& graph) {
  if (const std::vector<std::string> lines = summarize(find_expansions(graph)); !lines.empty()) {
    fail("function ", in_quotes(graph.name),
         " cannot keep its tensors packed: ", join(lines, "; "));
  }
}

}  // namespace packlane
