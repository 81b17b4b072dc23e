#include <map>
#include <string>
#include <utility>

#include "packlane/passes/passes.h"

namespace packlane {

void SharedWeightEliminationPass::run(Graph& graph) const {
  std::map<std::pair<const std::byte*, std::string>, NodeId> first_nodes;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (!node.data) {
      continue;
    }
    const std::string layout = to_string(node.outputs[0]) + node.data->order().name();
    const NodeId first =
        first_nodes.try_emplace({node.data->bytes().view.data(), layout}, id).first->second;
    if (first == id) {
      continue;
    }
    if (!graph.nodes[first].outputs[0].identity()) {
      graph.nodes[first].outputs = node.outputs;
    }
    graph.replace_uses({id}, {first});
  }
}

}  // namespace packlane
