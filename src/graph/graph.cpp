#include "packlane/graph/graph.h"

#include <array>
#include <limits>
#include <utility>

#include "base/text.h"

namespace packlane {
namespace {

template <class GraphType, class Visit>
void for_each_root(GraphType& graph, const Visit& visit) {
  for (auto& output : graph.outputs) {
    visit(output);
  }
  for (auto& update : graph.updates) {
    visit(update.state);
    visit(update.value);
  }
}

template <class GraphType, class Visit>
void for_each_use(GraphType& graph, const Visit& visit) {
  for (auto& node : graph.nodes) {
    for (auto& input : node.inputs) {
      visit(input);
    }
  }
  for_each_root(graph, visit);
}

Node op_node(const Graph& graph, const Op& op, std::vector<Value> inputs, Attributes attributes) {
  Node node = {NodeKind::kOp, {}, &op, std::move(attributes), std::move(inputs)};
  node.outputs =
      within(op.name, [&] { return op.infer(graph.input_specs(node), node.attributes); });
  return node;
}

/// The arguments, then what the roots need, each node after its inputs.
std::vector<NodeId> needed_in_order(const Graph& graph) {
  enum class Mark : uint8_t { kUnseen, kOpen, kDone };
  std::vector<Mark> marks(graph.nodes.size(), Mark::kUnseen);
  std::vector<NodeId> order;
  // A model is too deep for recursion. Each entry is a node and how many inputs it has visited.
  std::vector<std::pair<NodeId, size_t>> path;
  const auto open = [&](NodeId id) {
    if (marks.at(id) == Mark::kOpen) {
      fail("a pass made a cycle through ", graph.nodes[id].name(), " in ", in_quotes(graph.name));
    }
    if (marks[id] == Mark::kUnseen) {
      marks[id] = Mark::kOpen;
      path.emplace_back(id, 0);
    }
  };
  const auto visit = [&](Value root) {
    for (open(root.node); !path.empty();) {
      const auto [id, visited] = path.back();
      if (visited < graph.nodes[id].inputs.size()) {
        ++path.back().second;
        open(graph.nodes[id].inputs[visited].node);
      } else {
        marks[id] = Mark::kDone;
        order.push_back(id);
        path.pop_back();
      }
    }
  };
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (graph.nodes[id].kind == NodeKind::kInput) {
      visit({id});
    }
  }
  for_each_root(graph, visit);
  return order;
}

}  // namespace

std::string_view Node::name() const {
  constexpr std::array<std::string_view, 3> kSources = {"input", "weight", "state"};
  return kind == NodeKind::kOp ? op->name : kSources.at(static_cast<size_t>(kind));
}

const TensorSpec& Graph::spec(Value value) const {
  return nodes.at(value.node).outputs.at(value.result);
}

TensorSpecs Graph::input_specs(const Node& node) const {
  TensorSpecs specs;
  specs.reserve(node.inputs.size());
  for (const Value input : node.inputs) {
    specs.push_back(spec(input));
  }
  return specs;
}

std::vector<Edge> Graph::edges() const {
  std::vector<Edge> edges;
  for (NodeId id = 0; id < nodes.size(); ++id) {
    for (size_t operand = 0; operand < nodes[id].inputs.size(); ++operand) {
      const Value source = nodes[id].inputs[operand];
      edges.push_back({source, id, operand, spec(source)});
    }
  }
  return edges;
}

std::vector<size_t> Graph::use_counts() const {
  std::vector<size_t> counts(nodes.size());
  for_each_use(*this, [&counts](Value value) { ++counts[value.node]; });
  return counts;
}

Value Graph::add(const Op& op, std::vector<Value> inputs, Attributes attributes) {
  nodes.push_back(op_node(*this, op, std::move(inputs), std::move(attributes)));
  return {nodes.size() - 1};
}

void Graph::replace(NodeId node, const Op& op, std::vector<Value> inputs, Attributes attributes) {
  nodes.at(node) = op_node(*this, op, std::move(inputs), std::move(attributes));
}

void Graph::replace_uses(Value from, Value to) {
  for_each_use(*this, [from, to](Value& value) { value = value == from ? to : value; });
}

void Graph::prune() {
  std::vector<NodeId> new_ids(nodes.size());
  std::vector<Node> kept;
  for (const NodeId id : needed_in_order(*this)) {
    new_ids[id] = kept.size();
    kept.push_back(std::move(nodes[id]));
  }
  nodes = std::move(kept);
  for_each_use(*this, [&new_ids](Value& value) { value.node = new_ids[value.node]; });
  for (Node& node : nodes) {
    if (node.kind != NodeKind::kOp) {
      continue;
    }
    const TensorSpecs fresh = op_node(*this, *node.op, node.inputs, node.attributes).outputs;
    for (size_t i = 0; i < fresh.size(); ++i) {
      TensorSpec& output = node.outputs.at(i);
      if (output.tensor_encoding() != fresh[i].tensor_encoding() ||
          output.block_order() != fresh[i].block_order()) {
        output = output.with_tensor_encoding(fresh[i].tensor_encoding())
                     .with_block_order(fresh[i].block_order());
      }
    }
  }
}

Graph build_graph(const Tape& tape) {
  Graph graph = {tape.name};
  std::vector<Value> values;
  for (const TapeEntry& entry : tape.entries) {
    Node node = {
        .kind = entry.kind, .op = entry.op, .attributes = entry.attributes, .data = entry.data};
    for (const TensorRef& operand : entry.operands) {
      node.inputs.push_back(values.at(operand.slot));
    }
    for (const TensorRef& result : entry.results) {
      values.push_back({graph.nodes.size(), node.outputs.size()});
      node.outputs.push_back(result.spec);
    }
    graph.nodes.push_back(std::move(node));
  }
  for (const TensorRef& output : tape.outputs) {
    graph.outputs.push_back(values.at(output.slot));
  }
  for (const Tape::Update& update : tape.updates) {
    graph.updates.push_back({values.at(update.state.slot), values.at(update.value.slot)});
  }
  return graph;
}

ResolvedComputeGraph::ResolvedComputeGraph(Graph graph, std::optional<std::string> target,
                                           std::string instruction_set, Lowering lowering)
    : graph_(std::move(graph)),
      target_(std::move(target)),
      instruction_set_(std::move(instruction_set)),
      lowering_(lowering) {
  graph_.prune();
}

std::optional<BlockOrder> ResolvedComputeGraph::resolved_layout(const Edge& edge) const {
  return graph_.spec(edge.source).block_order();
}

std::optional<std::string> ResolvedComputeGraph::backend_assignment(NodeId node) const {
  return graph_.nodes.at(node).backend;
}

}  // namespace packlane
