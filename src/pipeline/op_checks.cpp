#include "pipeline/op_checks.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "packlane/tensor/ops.h"
#include "pipeline/entry_points.h"

namespace packlane {
namespace {

/// Compares the ops of one call of the probe.
class OpChecker {
 public:
  OpChecker(const ResolvedComputeGraph& function, const Tensors& outputs, Subject subject,
            std::vector<Comparison>& comparisons)
      : graph_(function.graph()),
        backend_(*function.lowering().backend),
        subject_(subject),
        comparisons_(comparisons) {
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      compiled_.emplace(graph_.outputs[i], outputs.at(i));
    }
  }

  void operator()(NodeId id, const Tensors& operands, Tensors& results) {
    const Node& node = graph_.nodes[id];
    const Kernel* kernel = backend_.kernel_for(node, graph_.input_specs(node));
    const double tolerance =
        std::max(kernel != nullptr ? kernel->tolerance : 0,
                 has_quantized_cache(graph_, node) ? kRoundedTolerance : kFloatTolerance);
    // A large residual would hide a wrong product.
    const std::optional<Tensor> residual =
        NamedOperands(operands, node.attributes).find("residual");
    const auto own_part = [&](const Tensor& x) { return residual ? x - *residual : x; };
    for (size_t i = 0; i < results.size(); ++i) {
      const auto compiled = compiled_.find({id, i});
      if (compiled == compiled_.end()) {
        continue;
      }
      const std::vector<std::string> names = tensors_behind(node, i);
      follow_layer(names);
      const Tensor actual = own_part(compiled->second);
      const Tensor expected = own_part(results[i]);
      const bool is_program = subject_ == Subject::kProgram;
      comparisons_.push_back({is_program ? text(graph_.name, ": ", node.name()) : layer_,
                              text(node.name(), names.empty() ? "" : " of ", join(names, " and "),
                                   " in ", graph_.name),
                              is_program ? relative_error_of_finite(actual, expected)
                                         : relative_error(actual.to_floats(), expected.to_floats()),
                              tolerance});
      results[i] = compiled->second;
    }
  }

 private:
  /// The quoted names of the matrices or caches from which a result is computed.
  [[nodiscard]] std::vector<std::string> tensors_behind(const Node& node, size_t result) const {
    std::vector<std::string> names;
    for (const Value input : node.inputs) {
      const TensorSpec& spec = graph_.spec(input);
      if (spec.identity() && spec.rank() > 1) {
        names.push_back(in_quotes(*spec.identity()));
      }
    }
    const bool has_one_each = node.op->is_product && names.size() == node.outputs.size();
    return has_one_each ? std::vector{names[result]} : names;
  }

  void follow_layer(const std::vector<std::string>& names) {
    constexpr std::string_view kPrefix = "'blk.";
    if (names.empty()) {
      return;
    }
    if (names[0].starts_with(kPrefix)) {
      layer_ = names[0].substr(1, names[0].find('.', kPrefix.size()) - 1);
    } else if (layer_ != "embedding") {
      layer_ = "head";
    }
  }

  const Graph& graph_;
  const Backend& backend_;
  Subject subject_;
  std::vector<Comparison>& comparisons_;
  std::map<Value, Tensor> compiled_;
  std::string layer_ = "embedding";
};

}  // namespace

double relative_error(std::span<const float> actual, std::span<const float> expected) {
  double difference = 0;
  double size = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    difference += std::pow(double{actual[i]} - expected[i], 2);
    size += std::pow(double{expected[i]}, 2);
  }
  if (!std::isfinite(difference)) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

ResolvedComputeGraph exposed(const ResolvedComputeGraph& resolved, const std::vector<Value>& kept) {
  Graph graph = resolved.graph();
  graph.outputs.clear();
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    for (size_t i = 0; i < fresh_results(node); ++i) {
      if (node.outputs[i].dtype == DType::kF32 && !node.outputs[i].is_packed()) {
        graph.outputs.push_back({id, i});
      }
    }
  }
  graph.outputs.insert(graph.outputs.end(), kept.begin(), kept.end());
  return ResolvedComputeGraph(std::move(graph), resolved.target(), resolved.instruction_set(),
                              resolved.lowering());
}

bool has_quantized_cache(const Graph& graph, const Node& node) {
  return std::ranges::any_of(node.inputs, [&graph](Value input) {
    const Node& source = graph.nodes[input.node];
    return source.kind != NodeKind::kWeight && input.result >= fresh_results(source) &&
           !graph.spec(input).stored_encoding().is_dense();
  });
}

double relative_error_of_finite(const Tensor& actual, const Tensor& expected) {
  std::vector<float> found = actual.to_floats();
  std::vector<float> wanted = expected.to_floats();
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (std::isnan(wanted[i]) ? std::isnan(found[i])
                              : std::isinf(wanted[i]) && found[i] == wanted[i]) {
      found[i] = wanted[i] = 0;
    }
  }
  return relative_error(found, wanted);
}

void check_ops(const ResolvedComputeGraph& function, const Tensors& inputs, const Tensors& outputs,
               Interpreter& interpreter, Subject subject, std::vector<Comparison>& comparisons) {
  interpreter.run(function.graph(), inputs, OpChecker(function, outputs, subject, comparisons));
}

}  // namespace packlane
