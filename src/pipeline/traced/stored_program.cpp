#include "pipeline/traced/stored_program.h"

#include <random>

#include "base/files.h"
#include "base/text.h"
#include "hlo/module_writer.h"
#include "packlane/tensor/ops.h"
#include "pipeline/options.h"
#include "pipeline/resolution.h"
#include "pipeline/traced/graph_file.h"

namespace packlane {
namespace {

Tensors seeded_inputs(const Graph& graph) {
  std::mt19937 engine(
      1);  // NOLINT(bugprone-random-generator-seed): every check gets the same inputs.
  Tensors inputs;
  for (const TensorSpec& spec : signature_of(graph).inputs) {
    std::vector<float> values(element_count(spec.shape));
    for (float& value : values) {
      const float noise = static_cast<float>(engine() >> 8) * 0x1p-23F - 1;
      // The first integer is 1, so that a mask leaves something and a count is not 0.
      value =
          is_float(spec.dtype) ? noise : static_cast<float>(noise > 0 || &value == values.data());
    }
    inputs.push_back(cast(Tensor(spec.shape, std::move(values)), spec.dtype));
  }
  return inputs;
}

ResolvedComputeGraph with_results_last(const ResolvedComputeGraph& function) {
  return exposed(function, function.graph().outputs);
}

}  // namespace

StoredProgram::StoredProgram(const std::string& folder) {
  const CompileOptions options = options_from(read_manifest(folder).options);
  const Target target = chosen_target(options);
  emit_ = options.emit;
  is_tuned_ = target.tuned_kernels;
  const std::map<std::string, SharedBytes> weights = read_archive(folder + "/model.irpa");
  const std::string path = text(folder, "/", kGraphsFile);
  for (Graph& graph : within(path, [&] { return graphs_from_json(read_file(path), weights); })) {
    functions_.emplace_back(std::move(graph), target.name, target.instruction_set,
                            Lowering{&target.active_backend(), target.has_globals});
  }
}

StableHloModule StoredProgram::probe() const {
  std::vector<ResolvedComputeGraph> probes;
  std::ranges::transform(functions_, std::back_inserter(probes), with_results_last);
  return emit_module(probes, emit_);
}

std::vector<Comparison> StoredProgram::verify(Module& probe, Module& program) const {
  std::vector<Comparison> comparisons;
  Interpreter interpreter;
  for (const ResolvedComputeGraph& function : functions_) {
    const Graph& graph = function.graph();
    const Tensors inputs = seeded_inputs(graph);
    const Tensors values = probe.call(graph.name, inputs);
    check_ops(with_results_last(function), inputs, values, interpreter, Subject::kProgram,
              comparisons);
    compare(graph, program.call(graph.name, inputs), std::span(values).last(graph.outputs.size()),
            is_tuned_ ? kRoundedTolerance : kFloatTolerance, comparisons);
  }
  return comparisons;
}

std::vector<Comparison> StoredProgram::compare_results(Module& program) const {
  std::vector<Comparison> comparisons;
  Interpreter interpreter;
  for (const ResolvedComputeGraph& function : functions_) {
    const Graph& graph = function.graph();
    const Tensors inputs = seeded_inputs(graph);
    compare(graph, program.call(graph.name, inputs), interpreter.run(graph, inputs),
            kWholeTolerance, comparisons);
  }
  return comparisons;
}

void StoredProgram::compare(const Graph& graph, const Tensors& actual,
                            std::span<const Tensor> expected, double tolerance,
                            std::vector<Comparison>& comparisons) const {
  for (size_t i = 0; i < expected.size(); ++i) {
    // Where kernels round their activations, a near tie may rightly give another index.
    if (is_float(expected[i].dtype()) || !is_tuned_) {
      comparisons.push_back({graph.name + ": results", text("result ", i, " of ", graph.name),
                             relative_error_of_finite(actual.at(i), expected[i]), tolerance});
    }
  }
}

}  // namespace packlane
