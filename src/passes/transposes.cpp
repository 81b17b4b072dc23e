#include <algorithm>
#include <utility>

#include "packlane/passes/passes.h"
#include "tensor/builtin_ops.h"

namespace packlane {
namespace {

void join_transposes(Graph& graph, NodeId id) {
  std::vector<int64_t> permutation = graph.nodes[id].attributes.list("permutation");
  Value source = graph.nodes[id].inputs[0];
  if (const Node& inner = graph.nodes[source.node]; inner.op == &kTransposeOp) {
    for (int64_t& axis : permutation) {
      axis = inner.attributes.list("permutation")[axis];
    }
    source = inner.inputs[0];
  }
  if (std::ranges::is_sorted(permutation)) {
    graph.replace_uses({id}, source);
  } else {
    graph.replace(id, kTransposeOp, {source}, {{"permutation", permutation}});
  }
}

void fold_into_matmul(Graph& graph, NodeId id) {
  const Node& matmul = graph.nodes[id];
  const Node& right = graph.nodes[matmul.inputs[1].node];
  if (right.op != &kTransposeOp) {
    return;
  }
  std::vector<int64_t> permutation = right.attributes.list("permutation");
  std::swap(permutation.back(), permutation[permutation.size() - 2]);
  if (std::ranges::is_sorted(permutation)) {
    graph.replace(id, kMatmulOp, {matmul.inputs[0], right.inputs[0]},
                  {{"transposed", matmul.attributes.flag("transposed") ? 0 : 1}});
  }
}

}  // namespace

void TransposeEliminationPass::run(Graph& graph) const {
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (graph.nodes[id].op == &kTransposeOp) {
      join_transposes(graph, id);
    } else if (graph.nodes[id].op == &kMatmulOp) {
      fold_into_matmul(graph, id);
    }
  }
}

}  // namespace packlane
