#include "pipeline/verify.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "gguf/finite_weights.h"
#include "packlane/tensor/ops.h"
#include "pipeline/eager.h"
#include "pipeline/entry_points.h"

namespace packlane {
namespace {

/// Not a whole number of the kernels' tiles, and past the anchor keys of a quantized cache.
constexpr int64_t kProbeBatch = 10;

// A wrong layout or a wrong kernel gives errors of about 1.
constexpr double kFloatTolerance = 0.005;
/// In a quantized cache, a difference in the last bit may turn one code into the next.
constexpr double kRoundedTolerance = 0.1;
/// For the errors of all layers together.
constexpr double kLogitsTolerance = 0.3;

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

/// The graph with all its floats as outputs. The caches are left out, being of no common layout;
/// a fault in one shows in the attention that reads it.
ResolvedComputeGraph exposed(const ResolvedComputeGraph& resolved) {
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

/// Compares the ops of one call of the probe.
class OpChecker {
 public:
  OpChecker(const ResolvedComputeGraph& function, const Tensors& outputs,
            std::vector<Comparison>& comparisons)
      : graph_(function.graph()),
        backend_(*function.lowering().backend),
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
    const auto own_part = [&](const Tensor& x) {
      return (residual ? x - *residual : x).to_floats();
    };
    for (size_t i = 0; i < results.size(); ++i) {
      const auto compiled = compiled_.find({id, i});
      if (compiled == compiled_.end()) {
        continue;
      }
      const std::vector<std::string> names = tensors_behind(node, i);
      follow_layer(names);
      comparisons_.push_back({layer_,
                              text(node.name(), names.empty() ? "" : " of ", join(names, " and "),
                                   " in ", graph_.name),
                              relative_error(own_part(compiled->second), own_part(results[i])),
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
  std::vector<Comparison>& comparisons_;
  std::map<Value, Tensor> compiled_;
  std::string layer_ = "embedding";
};

Tensors as_tensors(const std::vector<std::vector<int32_t>>& arguments) {
  Tensors tensors;
  for (const std::vector<int32_t>& values : arguments) {
    tensors.emplace_back(Shape{std::ssize(values)}, values);
  }
  return tensors;
}

/// The probe needs only one sequence. The whole module is checked as it was compiled.
CompileOptions with_one_slot(CompileOptions options) {
  options.slots = 1;
  return options;
}

}  // namespace

Verifier::Verifier(const GgufFile& file, const CompileOptions& options)
    : program_(file, with_one_slot(options)) {
  if (program_.context() < 2) {
    fail(file.path(), ": verifying needs a context of at least 2 tokens");
  }
  // The probe's few tokens would not reach every row or expert.
  gguf::check_finite_weights(file);
  const int64_t batch = std::min(kProbeBatch, program_.context() - 1);
  for (int64_t i = 1; i <= batch + 1; ++i) {
    tokens_.push_back(static_cast<int32_t>(i * 1009 % program_.model().vocabulary));
  }
  functions_ = {exposed(program_.resolve(trace_batch(program_, batch)))};
  if (program_.model().task == Task::kGenerate) {
    functions_.push_back(exposed(program_.resolve(trace_decode(program_))));
  }
  probe_ = emit_module(functions_, options.emit);
  const Graph& graph = functions_[0].graph();
  if (std::ranges::any_of(
          graph.nodes, [&graph](const Node& node) { return has_quantized_cache(graph, node); })) {
    CompileOptions plain = with_one_slot(options);
    plain.cache_type_k = plain.cache_type_v = "f16";
    unquantized_.emplace(file, plain);
  }
}

std::vector<Comparison> Verifier::run(Module& probe, Session& model) const {
  const std::vector<int32_t> batch(tokens_.begin(), tokens_.end() - 1);
  const auto count = static_cast<int32_t>(batch.size());
  const std::vector<std::vector<std::vector<int32_t>>> calls = {{batch, {0, count}},
                                                                {{tokens_.back()}, {count, 1}}};
  std::vector<Comparison> comparisons;
  Interpreter interpreter;
  for (size_t i = 0; i < functions_.size(); ++i) {
    const Graph& graph = functions_[i].graph();
    const Tensors inputs = as_tensors(calls[i]);
    interpreter.run(graph, inputs,
                    OpChecker(functions_[i], probe.call(graph.name, inputs), comparisons));
  }

  // The real module against the graph as it was traced, which checks the passes too.
  const std::vector<float> eager = eager_result(program_, tokens_).to_floats();
  double tolerance = program_.target().tuned_kernels ? kLogitsTolerance : kRoundedTolerance;
  if (unquantized_) {
    // Two runs that differ a little round their caches independently.
    tolerance += 2 * relative_error(eager, eager_result(*unquantized_, tokens_).to_floats());
  }
  const bool generates = program_.model().task == Task::kGenerate;
  if (generates) {
    model.append(0, batch);
  }
  const std::vector<float> logits =
      (generates ? model.append(0, std::span(tokens_).last(1)) : model.embed(tokens_)[0])
          .to_floats();
  comparisons.push_back({"logits", "the whole module", relative_error(logits, eager), tolerance});
  return comparisons;
}

}  // namespace packlane
