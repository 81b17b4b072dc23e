// Nothing can be fused into a hand-written kernel later, so what belongs together is joined here.
// Each rule rewrites the node that it is given. The graph is pruned between rules, so that a rule
// sees true use counts.
#include <algorithm>
#include <map>
#include <tuple>

#include "packlane/passes/passes.h"
#include "passes/expert_fusion.h"
#include "tensor/builtin_ops.h"
#include "tensor/decoder_ops.h"
#include "tensor/fused_linear.h"

namespace packlane {
namespace {

using Linear = LinearOperands<Value>;

class Fusion {
 public:
  explicit Fusion(Graph& graph) : graph_(graph) {}

  void run() {
    for (const auto rule : {&Fusion::make_linear, &Fusion::fold_bias, &Fusion::fold_gate,
                            &Fusion::fold_residual, &Fusion::fold_norm, &Fusion::join_siblings,
                            &Fusion::fold_rotary, &Fusion::pass_span_on}) {
      uses_ = graph_.use_counts();
      for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
        (this->*rule)(id);
      }
      graph_.prune();
    }
  }

 private:
  [[nodiscard]] const Node& producer(Value value) const { return graph_.nodes[value.node]; }

  [[nodiscard]] bool is_linear(NodeId id) const {
    return graph_.nodes[id].op == &kLinearOp || graph_.nodes[id].op == &kGatedLinearOp;
  }

  [[nodiscard]] Linear parse(NodeId id) const {
    return Linear::parse(graph_.nodes[id].inputs, graph_.nodes[id].attributes);
  }

  /// The product that gives this value, if only one op reads it and it has no residual yet.
  [[nodiscard]] std::optional<Linear> open_product(Value value) const {
    if (producer(value).op != &kLinearOp || uses_[value.node] != 1) {
      return std::nullopt;
    }
    const Linear linear = parse(value.node);
    return linear.weights.size() == 1 && !linear.residual ? std::optional(linear) : std::nullopt;
  }

  void rewrite(NodeId id, const Op& op, const Linear& linear) {
    auto [inputs, attributes] = linear.flatten();
    graph_.replace(id, op, std::move(inputs), std::move(attributes));
  }

  /// Offers both orders of a commutative op's operands to `rule`, until it returns true.
  template <class Rule>
  void match_either_way(NodeId id, const Op& op, const Rule& rule) {
    if (graph_.nodes[id].op == &op) {
      const std::vector<Value> inputs = graph_.nodes[id].inputs;
      if (!rule(inputs[0], inputs[1])) {
        rule(inputs[1], inputs[0]);
      }
    }
  }

  void make_linear(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (node.op != &kMatmulOp || !node.attributes.flag("transposed")) {
      return;
    }
    const TensorSpec& weight = graph_.spec(node.inputs[1]);
    if (weight.rank() == 2 && weight.tensor_encoding()) {
      rewrite(id, kLinearOp, {node.inputs[0], {node.inputs[1]}, {std::nullopt}});
    }
  }

  void fold_bias(NodeId id) {
    match_either_way(id, kAddOp, [&](Value product, Value bias) {
      std::optional<Linear> linear = open_product(product);
      if (!linear || linear->biases[0] ||
          graph_.spec(bias).shape != Shape{graph_.spec(product).shape.back()}) {
        return false;
      }
      linear->biases[0] = bias;
      rewrite(id, kLinearOp, *linear);
      return true;
    });
  }

  void fold_gate(NodeId id) {
    match_either_way(id, kMultiplyOp, [&](Value activated, Value product) {
      if (producer(activated).op != &kSiluOp || uses_[activated.node] != 1) {
        return false;
      }
      std::optional<Linear> gate = open_product(producer(activated).inputs[0]);
      const std::optional<Linear> up = open_product(product);
      if (!gate || !up || gate->x != up->x ||
          graph_.spec(activated).shape != graph_.spec(product).shape) {
        return false;
      }
      gate->weights.push_back(up->weights[0]);
      gate->biases.push_back(up->biases[0]);
      rewrite(id, kGatedLinearOp, *gate);
      return true;
    });
  }

  void fold_residual(NodeId id) {
    match_either_way(id, kAddOp, [&](Value product, Value residual) {
      std::optional<Linear> linear = open_product(product);
      if (!linear || graph_.spec(residual).shape != graph_.spec(product).shape) {
        return false;
      }
      linear->residual = residual;
      rewrite(id, kLinearOp, *linear);
      return true;
    });
  }

  void fold_norm(NodeId id) {
    if (!is_linear(id)) {
      return;
    }
    Linear linear = parse(id);
    if (const Node& norm = producer(linear.x); norm.op == &kRmsNormOp && !linear.norm) {
      linear.x = norm.inputs[0];
      linear.norm = norm.inputs[1];
      linear.epsilon = norm.attributes.number("epsilon");
      rewrite(id, *graph_.nodes[id].op, linear);
    }
  }

  /// Whether the value needs no argument or state, and so cannot depend on a sibling's result.
  [[nodiscard]] bool is_fixed(Value value) const {
    const Node& node = producer(value);
    return node.kind == NodeKind::kWeight ||
           (node.kind == NodeKind::kOp && node.inputs.size() == 1 && is_fixed(node.inputs[0]));
  }

  void join_siblings(NodeId id) {
    // A dispatch has a limited number of bindings.
    constexpr size_t kMaxSiblings = 4;
    if (graph_.nodes[id].op != &kLinearOp) {
      return;
    }
    const Linear linear = parse(id);
    const std::optional<Value> bias = linear.biases[0];
    if (linear.weights.size() != 1 || linear.residual || linear.span ||
        !is_fixed(linear.weights[0]) || (bias && !is_fixed(*bias))) {
      return;
    }
    NodeId& eldest = eldest_.try_emplace({linear.x, linear.norm, linear.epsilon}, id).first->second;
    Linear joined = parse(eldest);
    if (eldest == id || joined.weights.size() == kMaxSiblings) {
      eldest = id;
      return;
    }
    joined.weights.push_back(linear.weights[0]);
    joined.biases.push_back(bias);
    rewrite(eldest, kLinearOp, joined);
    graph_.replace_uses({id}, {eldest, joined.weights.size() - 1});
  }

  void fold_rotary(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (node.op != &kAttentionOp || node.inputs.size() > kCosines) {
      return;
    }
    const Node& queries = producer(node.inputs[kQueries]);
    const Node& keys = producer(node.inputs[kKeys]);
    if (queries.op != &kRotaryOp || keys.op != &kRotaryOp ||
        queries.attributes != keys.attributes || queries.inputs[1] != keys.inputs[1] ||
        queries.inputs[2] != keys.inputs[2] ||
        queries.attributes.integer("head_size") != graph_.spec(node.inputs[kKeyCache]).shape[2]) {
      return;
    }
    std::vector<Value> inputs = node.inputs;
    inputs[kQueries] = queries.inputs[0];
    inputs[kKeys] = keys.inputs[0];
    inputs.insert(inputs.end(), {keys.inputs[1], keys.inputs[2]});
    Attributes attributes = node.attributes;
    attributes.emplace("pairs_halves", keys.attributes.at("pairs_halves"));
    graph_.replace(id, kAttentionOp, std::move(inputs), std::move(attributes));
  }

  /// Follows padded rows through the ops that work row by row, and hands the span to those whose
  /// kernels can skip the padding.
  void pass_span_on(NodeId id) {
    const Node node = graph_.nodes[id];
    if (node.op == &kValidRowsOp) {
      spans_[node.inputs[0].node] = node.inputs[1];
      graph_.replace_uses({id}, node.inputs[0]);
    } else if (node.op == &kAttentionOp) {
      spans_[id] = node.inputs[kSpan];
    } else if (node.op == &kGatherOp && node.inputs.size() == 2) {
      if (inherit_span(id, node.inputs[1])) {
        graph_.replace(id, kGatherOp, {node.inputs[0], node.inputs[1], spans_[id]});
      }
    } else if (is_linear(id)) {
      if (inherit_span(id, node.inputs[0])) {
        Linear linear = parse(id);
        linear.span = spans_[id];
        rewrite(id, *node.op, linear);
      }
    } else if (std::ranges::count(row_wise_ops_, node.op) > 0) {
      inherit_span(id, node.inputs[0]);
    }
  }

  bool inherit_span(NodeId id, Value source) {
    const Shape& shape = graph_.spec({id}).shape;
    if (!spans_.contains(source.node) || shape.size() != 2 || graph_.spec(source).rank() == 0 ||
        graph_.spec(source).shape[0] != shape[0]) {
      return false;
    }
    spans_[id] = spans_[source.node];
    return true;
  }

  Graph& graph_;
  std::vector<size_t> uses_;
  std::map<std::tuple<Value, std::optional<Value>, double>, NodeId> eldest_;
  std::map<NodeId, Value> spans_;
  std::vector<const Op*> row_wise_ops_ = {&kAddOp, &kMultiplyOp, &kSiluOp, &kRmsNormOp, &kRotaryOp};
};

}  // namespace

void LLMFusionPass::run(Graph& graph) const {
  Fusion(graph).run();
  fuse_experts(graph);
}

}  // namespace packlane
