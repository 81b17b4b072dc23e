#include "pipeline/traced/weight_preparation.h"

#include <map>

#include "base/arithmetic.h"
#include "base/text.h"
#include "graph/retrace.h"
#include "hlo/tensor_table.h"
#include "ops/nn/filters.h"
#include "packlane/memory/weight_decision.h"
#include "passes/convolutions.h"
#include "tensor/builtin_ops.h"
#include "tensor/recorder.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

/// Quantizing a weight with fewer values, or with shorter rows, saves next to nothing.
constexpr int64_t kFewestQuantized = 4096;
constexpr int64_t kShortestRow = 32;
/// It marks a tensor that was made from a weight, and that may have to give its name up to that.
constexpr std::string_view kDerivedKey = "derived";

/// Stands for a weight's bytes and their layout.
using WeightKey = std::pair<const std::byte*, std::string>;

WeightKey key_of(const Node& weight) {
  return {weight.data.value().bytes().view.data(), to_string(weight.outputs[0])};
}

bool holds_floats(const Node* weight) {
  return weight != nullptr && weight->kind == NodeKind::kWeight &&
         !weight->outputs[0].is_packed() && is_float(weight->outputs[0].dtype) &&
         weight->outputs[0].dtype != DType::kF64;
}

class WeightConversion {
 public:
  WeightConversion(const Format* type, bool is_tuned) : type_(type), is_tuned_(is_tuned) {}

  std::optional<Tensors> rewrite(const Graph& graph, const Node& node, const Tensors& operands) {
    std::optional<Tensor> result;
    if (node.op == &kMatmulOp) {
      result = product(graph, node, operands);
    } else if (node.op == &kConvolutionOp) {
      result = convolution(weight_behind(graph, node.inputs[1]), node.attributes, operands);
    } else if (const Node* table =
                   node.op == &kGatherOp ? &graph.nodes[node.inputs[0].node] : nullptr;
               holds_floats(table) && table->outputs[0].rank() == 2 &&
               is_worth_quantizing(operands[0].shape()) &&
               operands[0].size(1) % kShortestRow == 0) {
      result = gather(matrix(*table, false), operands[1]);
    }
    return result ? std::optional(Tensors{*result}) : std::nullopt;
  }

 private:
  [[nodiscard]] bool is_worth_quantizing(const Shape& shape) const {
    return type_ != nullptr && element_count(shape) >= kFewestQuantized &&
           element_count(shape) / shape[0] >= kShortestRow;
  }

  /// All uses of a weight in one form, in any function, get the same tensor.
  Tensor derived(const Node& weight, const std::string& form, const std::function<Tensor()>& make) {
    const std::pair key(key_of(weight), form);
    if (!made_.contains(key)) {
      const RecorderScope eager(nullptr);
      const std::optional<std::string> name = weight.outputs[0].identity();
      const Tensor made = within("tensor " + in_quotes(name.value_or("")), make);
      TensorSpec spec = made.spec().with_identity(name);
      spec.metadata[std::string(kDerivedKey)] = true;
      made_.emplace(key, made.with_spec(spec));
    }
    return made_.at(key);
  }

  Tensor matrix(const Node& weight, bool transposes) {
    return derived(weight, transposes ? "transposed" : "matrix", [&] {
      Tensor rows = transposes ? transpose(weight_of(weight)) : weight_of(weight);
      if (!is_worth_quantizing(rows.shape())) {
        return rows;
      }
      const int64_t columns = round_up(rows.size(1), type_->encoding.is_dense() ? 1 : kShortestRow);
      return quantize(pad(rows, {0, 0}, {0, columns - rows.size(1)}),
                      format_for_rows(*type_, columns));
    });
  }

  /// `is_turned` says whether the operand is [in, out].
  std::optional<Tensor> matrix_behind(const Graph& graph, Value operand, bool is_turned) {
    const Node* node = &graph.nodes[operand.node];
    while (node->op == &kTransposeOp ||
           (node->op == &kCastOp && node->outputs[0].dtype == DType::kF32)) {
      is_turned = is_turned != (node->op == &kTransposeOp &&
                                node->attributes.list("permutation") == Shape{1, 0});
      node = &graph.nodes[node->inputs[0].node];
    }
    if (!holds_floats(node) || node->outputs[0].rank() != 2) {
      return std::nullopt;
    }
    const Shape& shape = node->outputs[0].shape;
    const bool changes = is_worth_quantizing(is_turned ? Shape{shape[1], shape[0]} : shape) ||
                         (is_turned && is_tuned_);
    return changes ? std::optional(matrix(*node, is_turned)) : std::nullopt;
  }

  std::optional<Tensor> product(const Graph& graph, const Node& node, const Tensors& operands) {
    const auto times = [](const Tensor& x, const Tensor& weight) {
      Shape filling(x.rank(), 0);
      filling.back() = weight.size(1) - x.size(-1);
      return linear(pad(x, Shape(x.rank(), 0), filling), weight);
    };
    const bool is_transposed = node.attributes.flag("transposed");
    if (const auto right = matrix_behind(graph, node.inputs[1], !is_transposed)) {
      return times(operands[0], *right);
    }
    const Tensor& x = operands[1];
    const auto left = x.rank() == 2 && !x.spec().is_packed() && x.dtype() == DType::kF32
                          ? matrix_behind(graph, node.inputs[0], false)
                          : std::nullopt;
    return left ? std::optional(transpose(times(is_transposed ? x : transpose(x), *left)))
                : std::nullopt;
  }

  std::optional<Tensor> convolution(const Node* weight, const Attributes& attributes,
                                    const Tensors& operands) {
    const Shape& shape = operands[1].shape();
    const int64_t groups = attributes.integer("groups");
    if (!holds_floats(weight) || element_count(shape) / shape[0] < kShortestRow) {
      return std::nullopt;
    }
    const Format& type =
        is_worth_quantizing(shape) ? *type_ : find_format(storage_name(weight->outputs[0]));
    const auto values = [&] { return reshape(weight_of(*weight), shape); };
    if (type.encoding.is_dense() && (!is_tuned_ || groups > 1)) {
      const Tensor narrow = derived(*weight, text(shape), [&] { return quantize(values(), type); });
      return apply_op(kConvolutionOp, {operands[0], cast(narrow, DType::kF32)}, attributes)[0];
    }
    const Tensor filters = derived(*weight, text(groups, shape),
                                   [&] { return quantize_filters(values(), type, groups).matrix; });
    return apply_op(kFilterProductOp, {operands[0], filters}, attributes)[0];
  }

  const Format* type_;
  bool is_tuned_;
  std::map<std::pair<WeightKey, std::string>, Tensor> made_;
};

/// The archive and the stored graphs find a weight by its name.
void name_weights(const std::vector<Node*>& weights) {
  const auto needs_name = [](const TensorSpec& spec) {
    return !spec.identity() || spec.metadata.contains(kDerivedKey);
  };
  std::map<std::string, WeightKey> owners;
  for (const Node* weight : weights) {
    if (!needs_name(weight->outputs[0])) {
      owners.emplace(weight->outputs[0].identity().value_or(""), key_of(*weight));
    }
  }
  for (Node* weight : weights) {
    TensorSpec& spec = weight->outputs[0];
    if (needs_name(spec)) {
      const std::string stem = spec.identity().value_or("unnamed");
      std::string name = spec.identity() ? stem : stem + ".0";
      for (int number = 1;
           owners.try_emplace(name, key_of(*weight)).first->second != key_of(*weight); ++number) {
        name = text(stem, ".", number);
      }
      spec = spec.with_identity(name);
    }
  }
}

}  // namespace

void prepare_weights(std::vector<Graph>& functions, const Target& target,
                     const CompileOptions& options) {
  WeightConversion conversion(
      options.weight_type ? &find_weight_type(*options.weight_type) : nullptr,
      target.tuned_kernels);
  std::vector<Node*> weights;
  for (Graph& graph : functions) {
    graph = retrace(graph, [&](const Node& node, const Tensors& operands) {
      return conversion.rewrite(graph, node, operands);
    });
    ConvolutionPass(false).run(graph);
    for (Node& node : graph.nodes) {
      const TensorSpec& spec = node.outputs[0];
      if (node.data &&
          (spec.identity() || spec.is_packed() || spec.stored_bytes() > kLargestConstant)) {
        weights.push_back(&node);
      }
    }
  }
  name_weights(weights);
  const WeightPolicy policy = policy_for(target, options);
  std::map<WeightKey, TensorData> widened;
  for (Node* weight : weights) {
    const WeightDecision decision = resolve_weight(weight->outputs[0], policy);
    if (const WeightKey key = key_of(*weight); decision.form.residency == Residency::kWidened) {
      if (!widened.contains(key)) {
        widened.emplace(key, cast(weight_of(*weight), DType::kF32).data());
      }
      weight->data = widened.at(key);
    }
    weight->outputs[0] = decision.spec;
  }
}

}  // namespace packlane
