#include "passes/attention_fusion.h"

#include <optional>
#include <utility>

#include "tensor/builtin_ops.h"
#include "ops/nn/decoder_ops.h"

namespace packlane {
namespace {

/// What makes an attention's queries and its keys: the same op, with the same attributes.
struct TwinProducers {
  Node queries;
  Node keys;
  int64_t head_size;
};

std::optional<TwinProducers> twin_producers(const Graph& graph, NodeId id, const Op& op) {
  const Node& attention = graph.nodes[id];
  if (attention.op != &kAttentionOp) {
    return std::nullopt;
  }
  const Node& queries = graph.nodes[attention.inputs[kQueries].node];
  const Node& keys = graph.nodes[attention.inputs[kKeys].node];
  if (queries.op != &op || keys.op != &op || queries.attributes != keys.attributes) {
    return std::nullopt;
  }
  return TwinProducers{queries, keys, graph.spec(attention.inputs[kKeyCache]).shape[2]};
}

/// The attention takes the producers' inputs, two more operands, and one of their attributes.
void absorb(Graph& graph, NodeId id, const TwinProducers& twins, std::pair<Value, Value> operands,
            const std::string& attribute) {
  std::vector<Value> inputs = graph.nodes[id].inputs;
  inputs[kQueries] = twins.queries.inputs[0];
  inputs[kKeys] = twins.keys.inputs[0];
  inputs.insert(inputs.end(), {operands.first, operands.second});
  Attributes attributes = graph.nodes[id].attributes;
  attributes.emplace(attribute, twins.keys.attributes.at(attribute));
  graph.replace(id, kAttentionOp, std::move(inputs), std::move(attributes));
}

void fold_rotary(Graph& graph, NodeId id) {
  const std::optional<TwinProducers> twins = twin_producers(graph, id, kRotaryOp);
  if (!twins || graph.nodes[id].inputs.size() > kSpan + 1) {
    return;
  }
  const auto& [queries, keys, head_size] = *twins;
  if (queries.inputs[1] == keys.inputs[1] && queries.inputs[2] == keys.inputs[2] &&
      queries.attributes.integer("head_size") == head_size) {
    absorb(graph, id, *twins, {keys.inputs[1], keys.inputs[2]}, "pairs_halves");
  }
}

void fold_head_norms(Graph& graph, NodeId id) {
  const std::optional<TwinProducers> twins = twin_producers(graph, id, kHeadNormOp);
  if (!twins || graph.nodes[id].attributes.contains("epsilon")) {
    return;
  }
  const auto& [queries, keys, head_size] = *twins;
  const Shape head = {head_size};
  if (graph.spec(queries.inputs[1]).shape == head && graph.spec(keys.inputs[1]).shape == head) {
    absorb(graph, id, *twins, {queries.inputs[1], keys.inputs[1]}, "epsilon");
  }
}

}  // namespace

void fuse_attention(Graph& graph) {
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    fold_rotary(graph, id);
    fold_head_norms(graph, id);
  }
  graph.prune();
}

}  // namespace packlane
