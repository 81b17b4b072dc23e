#include "pipeline/verify.h"

#include <algorithm>

#include "gguf/finite_weights.h"
#include "packlane/tensor/ops.h"
#include "pipeline/eager.h"
#include "pipeline/entry_points.h"

namespace packlane {
namespace {

/// Not a whole number of the kernels' tiles, and past the anchor keys of a quantized cache.
constexpr int64_t kProbeBatch = 10;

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
    check_ops(functions_[i], inputs, probe.call(graph.name, inputs), interpreter, Subject::kModel,
              comparisons);
  }

  // The real module against the graph as it was traced, which checks the passes too.
  const std::vector<float> eager = eager_result(program_, tokens_).to_floats();
  double tolerance = program_.target().tuned_kernels ? kWholeTolerance : kRoundedTolerance;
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
