// Nothing can be fused into a hand-written kernel later, so what belongs together is joined here.
// Each rule rewrites the node that it is given. The graph is pruned between rules, so that a rule
// sees true use counts.
#include <algorithm>
#include <map>
#include <tuple>

#include "kernels/abi/common.h"
#include "ops/nn/fused_linear.h"
#include "ops/nn/heads.h"
#include "packlane/passes/passes.h"
#include "passes/attention_fusion.h"
#include "passes/expert_fusion.h"
#include "passes/padding.h"
#include "tensor/builtin_ops.h"

namespace packlane {
namespace {

using Linear = LinearOperands<Value>;

class LinearFusion {
 public:
  explicit LinearFusion(Graph& graph) : graph_(graph) {}

  void run() {
    for (const auto rule :
         {&LinearFusion::make_linear, &LinearFusion::fold_scale, &LinearFusion::fold_bias,
          &LinearFusion::fold_split, &LinearFusion::fold_gate, &LinearFusion::fold_activation,
          &LinearFusion::fold_post_norm, &LinearFusion::fold_residual, &LinearFusion::fold_norm,
          &LinearFusion::join_siblings}) {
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

  /// Whether the op gives one product, to which a residual could still be added.
  static bool is_open(const Linear& linear) {
    return linear.weights.size() == 1 && linear.parts.empty() && !linear.activation &&
           !linear.residual;
  }

  /// The open product that gives this value, if only one op reads it.
  [[nodiscard]] std::optional<Linear> open_product(Value value) const {
    if (producer(value).op != &kLinearOp || uses_[value.node] != 1) {
      return std::nullopt;
    }
    const Linear linear = parse(value.node);
    return is_open(linear) ? std::optional(linear) : std::nullopt;
  }

  /// The same, if no norm follows the product yet.
  [[nodiscard]] std::optional<Linear> bare_product(Value value) const {
    const std::optional<Linear> linear = open_product(value);
    return linear && !linear->post_norm ? linear : std::nullopt;
  }

  /// The bare product that a node of this op takes as its first operand.
  [[nodiscard]] std::optional<Linear> product_under(NodeId id, const Op& op) const {
    const Node& node = graph_.nodes[id];
    return node.op == &op ? bare_product(node.inputs[0]) : std::nullopt;
  }

  void rewrite(NodeId id, const Op& op, const Linear& linear) {
    const NamedOperands<Value> call = linear.flatten();
    graph_.replace(id, op, call.values(), call.attributes);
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
      Linear linear = {node.inputs[0]};
      linear.add_weight(node.inputs[1]);
      rewrite(id, kLinearOp, linear);
    }
  }

  void fold_scale(NodeId id) {
    match_either_way(id, kMultiplyOp, [&](Value product, Value scale) {
      std::optional<Linear> linear = bare_product(product);
      if (!linear || linear->scales[0] || linear->biases[0] ||
          element_count(graph_.spec(scale).shape) != 1 ||
          graph_.spec({id}).shape != graph_.spec(product).shape) {
        return false;
      }
      linear->scales[0] = scale;
      rewrite(id, kLinearOp, *linear);
      return true;
    });
  }

  void fold_bias(NodeId id) {
    match_either_way(id, kAddOp, [&](Value product, Value bias) {
      std::optional<Linear> linear = bare_product(product);
      if (!linear || linear->biases[0] ||
          graph_.spec(bias).shape != Shape{graph_.spec(product).shape.back()}) {
        return false;
      }
      linear->biases[0] = bias;
      rewrite(id, kLinearOp, *linear);
      return true;
    });
  }

  void fold_split(NodeId id) {
    std::optional<Linear> linear = product_under(id, kSplitOp);
    if (!linear || graph_.nodes[id].attributes.contains("heads")) {
      return;
    }
    // A kernel takes each part for a weight of its own, so it must start a tile and need no
    // trailer.
    const TensorEncoding encoding = graph_.spec(linear->weights[0]).stored_encoding();
    const int64_t step = encoding.is_per_element() ? 1 : kernels::kTileRows;
    linear->parts = graph_.nodes[id].attributes.list("widths");
    if (encoding.trailer_bytes() == 0 &&
        std::all_of(linear->parts.begin(), linear->parts.end() - 1,
                    [step](int64_t rows) { return rows % step == 0; })) {
      rewrite(id, kLinearOp, *linear);
    }
  }

  /// One op whose two products are these values, which nothing else reads.
  [[nodiscard]] std::optional<Linear> product_pair(Value first, Value second) const {
    if (first == Value{second.node, 0} && second.result == 1 && producer(first).op == &kLinearOp &&
        uses_[first.node] == 2 && parse(first.node).parts.size() == 2) {
      return parse(first.node);
    }
    std::optional<Linear> pair = bare_product(first);
    const std::optional<Linear> other = bare_product(second);
    if (!pair || !other || pair->x != other->x) {
      return std::nullopt;
    }
    pair->add_weight(other->weights[0], other->scales[0], other->biases[0]);
    return pair;
  }

  void fold_gate(NodeId id) {
    match_either_way(id, kMultiplyOp, [&](Value activated, Value product) {
      const Node& activation = producer(activated);
      const std::optional<Activation> kind = activation_of(activation.op);
      if (!kind || uses_[activated.node] != 1) {
        return false;
      }
      std::optional<Linear> pair = product_pair(activation.inputs[0], product);
      if (!pair || graph_.spec(activated).shape != graph_.spec(product).shape) {
        return false;
      }
      pair->activation = kind == Activation::kSilu ? std::nullopt : kind;
      rewrite(id, kGatedLinearOp, *pair);
      return true;
    });
  }

  void fold_activation(NodeId id) {
    const std::optional<Activation> kind = activation_of(graph_.nodes[id].op);
    if (std::optional<Linear> linear =
            kind ? bare_product(graph_.nodes[id].inputs[0]) : std::nullopt) {
      linear->activation = kind;
      rewrite(id, kLinearOp, *linear);
    }
  }

  void fold_post_norm(NodeId id) {
    if (std::optional<Linear> linear = product_under(id, kRmsNormOp)) {
      linear->post_norm = graph_.nodes[id].inputs[1];
      linear->post_epsilon = graph_.nodes[id].attributes.number("epsilon");
      rewrite(id, kLinearOp, *linear);
    }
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
    if (const Node& norm = producer(linear.x);
        (norm.op == &kRmsNormOp || norm.op == &kLayerNormOp) && !linear.norm) {
      linear.x = norm.inputs[0];
      linear.norm = norm.inputs[1];
      if (norm.op == &kLayerNormOp) {
        linear.norm_bias = norm.inputs[2];
      }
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
    const auto varies = [this](std::optional<Value> value) { return value && !is_fixed(*value); };
    if (!is_open(linear) || linear.post_norm || linear.span || varies(linear.weights[0]) ||
        varies(linear.scales[0]) || varies(linear.biases[0])) {
      return;
    }
    NodeId& eldest =
        eldest_.try_emplace({linear.x, linear.norm, linear.norm_bias, linear.epsilon}, id)
            .first->second;
    Linear joined = parse(eldest);
    if (eldest == id || joined.weights.size() == kMaxSiblings) {
      eldest = id;
      return;
    }
    joined.add_weight(linear.weights[0], linear.scales[0], linear.biases[0]);
    rewrite(eldest, kLinearOp, joined);
    graph_.replace_uses({id}, {eldest, joined.weights.size() - 1});
  }

  Graph& graph_;
  std::vector<size_t> uses_;
  std::map<std::tuple<Value, std::optional<Value>, std::optional<Value>, double>, NodeId> eldest_;
};

}  // namespace

void LLMFusionPass::run(Graph& graph) const {
  LinearFusion(graph).run();
  fuse_attention(graph);
  fuse_experts(graph);
  pass_spans_on(graph);
}

}  // namespace packlane
