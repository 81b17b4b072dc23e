#include "passes/expert_fusion.h"

#include "tensor/builtin_ops.h"
#include "ops/nn/experts.h"
#include "ops/nn/fused_linear.h"

namespace packlane {
namespace {

void rewrite_as_experts(Graph& graph, NodeId id, const ExpertOperands<Value>& experts) {
  auto [inputs, attributes] = experts.flatten();
  graph.replace(id, kExpertsOp, std::move(inputs), std::move(attributes));
}

void fold_expert_inputs(Graph& graph, NodeId id) {
  auto experts = ExpertOperands<Value>::parse(graph.nodes[id].inputs, graph.nodes[id].attributes);
  if (const Node& norm = graph.nodes[experts.x.node]; norm.op == &kRmsNormOp && !experts.norm) {
    experts.x = norm.inputs[0];
    experts.norm = norm.inputs[1];
    experts.epsilon = norm.attributes.number("epsilon");
  }
  // Where the scores are undefined, so is the result.
  if (const Node& router = graph.nodes[experts.scores.node];
      router.op == &kLinearOp && !experts.span) {
    experts.span = LinearOperands<Value>::parse(router.inputs, router.attributes).span;
  }
  rewrite_as_experts(graph, id, experts);
}

void fold_expert_residual(Graph& graph, NodeId sum, const std::vector<size_t>& uses) {
  for (const size_t side : {0, 1}) {
    const Value mixed = graph.nodes[sum].inputs[side];
    const Value residual = graph.nodes[sum].inputs[1 - side];
    const Node& node = graph.nodes[mixed.node];
    if (node.op != &kExpertsOp || uses[mixed.node] != 1 ||
        graph.spec(residual).shape != graph.spec(mixed).shape) {
      continue;
    }
    if (auto experts = ExpertOperands<Value>::parse(node.inputs, node.attributes);
        !experts.residual) {
      experts.residual = residual;
      rewrite_as_experts(graph, sum, experts);
      return;
    }
  }
}

}  // namespace

void fuse_experts(Graph& graph) {
  const std::vector<size_t> uses = graph.use_counts();
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (graph.nodes[id].op == &kExpertsOp) {
      fold_expert_inputs(graph, id);
    } else if (graph.nodes[id].op == &kAddOp) {
      fold_expert_residual(graph, id, uses);
    }
  }
  graph.prune();
}

}  // namespace packlane
