#include <set>

#include "base/text.h"
#include "pipeline/options.h"
#include "pipeline/plan.h"
#include "pipeline/report.h"
#include "pipeline/traced/graph_file.h"
#include "pipeline/traced/weight_preparation.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

void refuse_options_of_models(const CompileOptions& options) {
  const OptionValues given = values_of(options);
  const OptionValues usual = values_of({});
  for (const char* name : {"context", "slots", "cache_type_k", "cache_type_v", "shard",
                           "pre_tokenizer", "prediction_head"}) {
    if (given.contains(name) && (!usual.contains(name) || given.at(name) != usual.at(name))) {
      fail("the option ", name, " is only for a language model's GGUF file");
    }
  }
}

void check_passed_value(const TensorSpec& spec) {
  require_dtype(spec, {DType::kF32, DType::kF16, DType::kI32, DType::kI8, DType::kBool});
  if (spec.is_packed() || spec.rank() > kLargestRank) {
    fail(to_string(spec), " must be a plain array of at most ", kLargestRank, " axes");
  }
}

/// Its name becomes that of a file, and its inputs are passed by name.
Graph function_of(const Tape& tape) {
  constexpr std::string_view kLetters =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";
  if (tape.name.find_first_not_of(kLetters) != std::string::npos) {
    fail("the name of a function may have only letters, digits and '_', unlike ",
         in_quotes(tape.name));
  }
  Graph graph = build_graph(tape);
  graph.prune();
  std::set<std::string> names;
  for (Node& node : graph.nodes) {
    TensorSpec& spec = node.outputs[0];
    if (node.kind == NodeKind::kInput) {
      const std::string name = spec.identity().value_or(text("input", names.size()));
      spec = spec.with_identity(name).with_tensor_encoding(spec.is_packed() ? spec.tensor_encoding()
                                                                            : std::nullopt);
      within("input " + in_quotes(name), [&] { check_passed_value(spec); });
      if (!names.insert(name).second) {
        fail("two inputs of ", tape.name, " are named ", in_quotes(name));
      }
    } else if (node.kind != NodeKind::kOp && spec.rank() > kLargestRank) {
      fail("a ", node.name(), " has more than ", kLargestRank, " axes: ", spec.shape);
    }
  }
  for (const Value output : graph.outputs) {
    within("a result of " + tape.name, [&] { check_passed_value(graph.spec(output)); });
  }
  return graph;
}

std::vector<StateInfo> states_in(const std::vector<ResolvedComputeGraph>& functions) {
  std::vector<StateInfo> states;
  for (const TensorSpec& spec : named_specs(functions, NodeKind::kState)) {
    states.push_back({spec.identity().value_or(""), StateKind::kRecurrent, spec.stored_bytes()});
  }
  return states;
}

}  // namespace

CompiledModel compile_program(const std::vector<Tape>& functions, const CompileOptions& options) {
  refuse_options_of_models(options);
  if (functions.empty()) {
    fail("a program needs at least one function");
  }
  const RecorderScope eager(nullptr);
  const Target target = chosen_target(options);
  std::vector<Graph> graphs;
  std::ranges::transform(functions, std::back_inserter(graphs), function_of);
  prepare_weights(graphs, target, options);
  std::vector<ResolvedComputeGraph> resolved;
  resolved.reserve(graphs.size());
  for (const Graph& graph : graphs) {
    resolved.push_back(resolve_graph(graph, target, options));
  }
  StableHloModule module = emit_module(resolved, options.emit);

  CompileOptions settled = options;
  settled.target = target.name;
  settled.kernels = target.tuned_kernels ? KernelChoice::kTuned : KernelChoice::kPortable;
  const OptionValues values = values_of(settled);
  Manifest manifest = {.architecture = std::string(kProgramArchitecture),
                       .target = target.name,
                       .kernels = std::get<std::string>(values.at("kernels")),
                       .context = 1,
                       .trained_context = 1,
                       .options = values,
                       .report = compile_report(resolved, target, options, module),
                       .states = states_in(resolved),
                       .text = R"({"refusal": "a program has no tokenizer"})"};
  CompiledModel program = compiled_model(std::move(module), target, std::move(manifest));
  program.graphs = graphs_to_json(resolved, program.module);
  return program;
}

}  // namespace packlane
