#pragma once

#include <compare>
#include <optional>
#include <string>
#include <vector>

#include "packlane/trace/trace.h"

namespace packlane {

/// A node's place in its graph. `Graph::prune` renumbers the nodes.
using NodeId = size_t;

/// One result of a node.
struct Value {
  NodeId node;
  size_t result = 0;

  auto operator<=>(const Value&) const = default;
};

struct Node {
  NodeKind kind;
  TensorSpecs outputs;
  /// For an op.
  const Op* op = nullptr;
  Attributes attributes = {};
  std::vector<Value> inputs = {};
  /// Who runs the op, once a pass has decided: "tuned", "portable", or a target's own word.
  std::optional<std::string> backend = std::nullopt;
  /// For a weight.
  std::optional<TensorData> data = std::nullopt;
  /// The packed operands that its back end expands to floats on each call.
  std::vector<size_t> decoded_operands = {};

  /// The op's name, or "input", "weight" or "state".
  [[nodiscard]] std::string_view name() const;
};

/// A value on its way into an operand. Its spec is always the producer's.
struct Edge {
  Value source;
  NodeId consumer;
  size_t operand;
  TensorSpec spec;
};

/// One function. Between passes, every node comes after the nodes that it reads.
struct Graph {
  struct Update {
    Value state;
    Value value;
  };

  std::string name;
  /// The function's arguments are the kInput nodes, in this order.
  std::vector<Node> nodes = {};
  std::vector<Value> outputs = {};
  std::vector<Update> updates = {};

  [[nodiscard]] const TensorSpec& spec(Value value) const;
  [[nodiscard]] TensorSpecs input_specs(const Node& node) const;
  [[nodiscard]] std::vector<Edge> edges() const;
  /// For each node, how many operands, outputs and updates read any of its results.
  [[nodiscard]] std::vector<size_t> use_counts() const;

  /// Appends an op. This invalidates references to nodes.
  Value add(const Op& op, std::vector<Value> inputs, Attributes attributes = {});
  /// Turns a node into another op, whose results take the place of the old ones.
  void replace(NodeId node, const Op& op, std::vector<Value> inputs, Attributes attributes = {});
  void replace_uses(Value from, Value to);
  /// Puts the nodes in order, drops those that nothing needs, and carries encodings and block
  /// orders from producers to the results of their consumers again.
  void prune();
};

Graph build_graph(const Tape& tape);

/// One line a node.
std::string to_string(const Graph& graph);

struct Backend;

/// How a target has its graphs written. `Target` explains both members.
struct Lowering {
  const Backend* backend = nullptr;
  bool has_globals = true;
};

/// A graph that the passes are done with, and the decisions in it.
class ResolvedComputeGraph {
 public:
  explicit ResolvedComputeGraph(Graph graph, std::optional<std::string> target = std::nullopt,
                                std::string instruction_set = {}, Lowering lowering = {});

  [[nodiscard]] const Graph& graph() const { return graph_; }
  [[nodiscard]] const std::optional<std::string>& target() const { return target_; }
  /// Of the kernels that its tuned ops call.
  [[nodiscard]] const std::string& instruction_set() const { return instruction_set_; }
  [[nodiscard]] const Lowering& lowering() const { return lowering_; }
  /// Nothing where nobody decided.
  [[nodiscard]] std::optional<BlockOrder> resolved_layout(const Edge& edge) const;
  [[nodiscard]] std::optional<std::string> backend_assignment(NodeId node) const;

 private:
  Graph graph_;
  std::optional<std::string> target_;
  std::string instruction_set_;
  Lowering lowering_;
};

}  // namespace packlane
