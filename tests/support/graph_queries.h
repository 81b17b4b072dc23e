// Questions that tests ask of graphs and of text.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "check.h"
#include "packlane/graph/graph.h"

namespace packlane::testing {

using Names = std::vector<std::string>;

inline Names op_names(const Graph& graph) {
  Names names;
  for (const Node& node : graph.nodes) {
    if (node.kind == NodeKind::kOp) {
      names.emplace_back(node.name());
    }
  }
  return names;
}

/// Fails unless exactly one node has the name.
inline const Node& only_node(const Graph& graph, std::string_view name) {
  const check::Context context("the graph " + to_string(graph));
  CHECK_EQ(std::ranges::count(graph.nodes, name, &Node::name), 1);
  return *std::ranges::find(graph.nodes, name, &Node::name);
}

/// The spec of the first node with the identity.
inline TensorSpec spec_named(const Graph& graph, const std::string& identity) {
  const auto node = std::ranges::find(
      graph.nodes, identity, [](const Node& candidate) { return candidate.outputs[0].identity(); });
  CHECK(node != graph.nodes.end());
  return node->outputs[0];
}

inline int occurrences(std::string_view text, std::string_view part) {
  int count = 0;
  for (size_t at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1)) {
    ++count;
  }
  return count;
}

}  // namespace packlane::testing
