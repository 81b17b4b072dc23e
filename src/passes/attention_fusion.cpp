#include "passes/attention_fusion.h"

#include <optional>

#include "ops/nn/attention.h"
#include "ops/nn/heads.h"

namespace packlane {
namespace {

using FusedCall = NamedOperands<Value>;

/// Joins an `attend` with the `cache_write` whose caches it reads, if it is the first to read them.
void join_cache_write(Graph& graph, NodeId id) {
  const FusedCall attend(graph.nodes[id].inputs, graph.nodes[id].attributes);
  const NodeId writer = attend["key_cache"].node;
  if (graph.nodes[writer].op != &kCacheWriteOp ||
      (attend.has("value_cache") && attend["value_cache"] != Value{writer, 1})) {
    return;
  }
  const FusedCall write(graph.nodes[writer].inputs, graph.nodes[writer].attributes);
  const auto reads_the_caches = [writer](const Node& node) {
    return std::ranges::count(node.inputs, writer, &Value::node) > 0;
  };
  if (write["span"] != attend["span"] ||
      std::ranges::any_of(std::span(graph.nodes).first(id), reads_the_caches)) {
    return;
  }
  FusedCall joined(attend.attributes);
  joined.add("queries", attend["queries"]);
  for (const std::string& role : write.roles()) {
    joined.add(role, write[role]);
  }
  for (const std::string& role : attend.roles()) {
    joined.add(role, joined.has(role) ? std::nullopt : attend.find(role));
  }
  graph.replace(id, kAttentionOp, joined.values(), joined.attributes);
  for (size_t cache = 0; cache < graph.nodes[writer].outputs.size(); ++cache) {
    graph.replace_uses({writer, cache}, {id, 1 + cache});
  }
}

/// The nodes that make the call's queries and, if it has them, its keys. It is empty unless they
/// are this op with the same attributes.
std::vector<const Node*> head_producers(const Graph& graph, const FusedCall& call, const Op& op) {
  std::vector<const Node*> nodes = {&graph.nodes[call["queries"].node]};
  if (call.has("keys")) {
    nodes.push_back(&graph.nodes[call["keys"].node]);
  }
  const bool are_alike = nodes[0]->op == &op && nodes.back()->op == &op &&
                         nodes[0]->attributes == nodes.back()->attributes;
  return are_alike ? nodes : std::vector<const Node*>{};
}

/// The call takes the producers' inputs, and one of their attributes.
void absorb(FusedCall& call, const std::vector<const Node*>& producers,
            const std::string& attribute) {
  call.replace("queries", producers[0]->inputs[0]);
  if (call.has("keys")) {
    call.replace("keys", producers[1]->inputs[0]);
  }
  call.attributes.emplace(attribute, producers[0]->attributes.at(attribute));
}

void fold_rotary(const Graph& graph, FusedCall& call) {
  const std::vector<const Node*> nodes = head_producers(graph, call, kRotaryOp);
  if (nodes.empty() || call.has("cosines") || call.has("query_norm")) {
    return;
  }
  const std::vector<Value>& inputs = nodes[0]->inputs;
  if (inputs[1] == nodes.back()->inputs[1] && inputs[2] == nodes.back()->inputs[2] &&
      nodes[0]->attributes.integer("head_size") == graph.spec(call["key_cache"]).shape[2]) {
    absorb(call, nodes, "pairs_halves");
    call.add("cosines", inputs[1]).add("sines", inputs[2]);
  }
}

void fold_head_norms(const Graph& graph, FusedCall& call) {
  const std::vector<const Node*> nodes = head_producers(graph, call, kHeadNormOp);
  const Shape head = {graph.spec(call["key_cache"]).shape[2]};
  if (nodes.empty() || call.has("query_norm") || graph.spec(nodes[0]->inputs[1]).shape != head ||
      graph.spec(nodes.back()->inputs[1]).shape != head) {
    return;
  }
  absorb(call, nodes, "epsilon");
  call.add("query_norm", nodes[0]->inputs[1]);
  if (call.has("keys")) {
    call.add("key_norm", nodes[1]->inputs[1]);
  }
}

}  // namespace

void fuse_attention(Graph& graph) {
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (graph.nodes[id].op == &kAttendOp) {
      join_cache_write(graph, id);
    }
    if (const Op* op = graph.nodes[id].op; op == &kAttendOp || op == &kAttentionOp) {
      FusedCall call(graph.nodes[id].inputs, graph.nodes[id].attributes);
      fold_rotary(graph, call);
      fold_head_norms(graph, call);
      graph.replace(id, *op, call.values(), call.attributes);
    }
  }
  graph.prune();
}

}  // namespace packlane
