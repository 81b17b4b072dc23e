#include "passes/expert_fusion.h"

#include "ops/nn/experts.h"
#include "ops/nn/routing.h"
#include "tensor/builtin_ops.h"

namespace packlane {
namespace {

void fold_expert_inputs(Graph& graph, NodeId id) {
  const NamedOperands<Value> old(graph.nodes[id].inputs, graph.nodes[id].attributes);
  NamedOperands<Value> call(old.attributes);
  std::optional<Value> selection_bias;
  for (const std::string& role : old.roles()) {
    const Node& source = graph.nodes[old[role].node];
    if (role == "routing_weights" && source.op == &kRouteOp) {
      const NamedOperands<Value> routing(source.inputs, source.attributes);
      call.attributes.merge(RoutingOptions::parse(source.attributes).flatten());
      call.add("scores", routing["scores"]);
      selection_bias = routing.find("selection_bias");
    } else {
      call.add(role, old[role]);
    }
  }
  call.add("selection_bias", selection_bias);
  if (const Node& norm = graph.nodes[call["x"].node]; norm.op == &kRmsNormOp && !call.has("norm")) {
    call.replace("x", norm.inputs[0]);
    call.add("norm", norm.inputs[1]).attributes["epsilon"] = norm.attributes.number("epsilon");
  }
  graph.replace(id, kExpertsOp, call.values(), call.attributes);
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
    if (NamedOperands<Value> call(node.inputs, node.attributes); !call.has("residual")) {
      call.add("residual", residual);
      graph.replace(sum, kExpertsOp, call.values(), call.attributes);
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
