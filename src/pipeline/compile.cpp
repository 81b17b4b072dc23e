#include "packlane/pipeline/compile.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "backends/gpu/cuda_support.h"
#include "passes/packed_operands.h"
#include "passes/sharding.h"
#include "backends/cpu/tuned_support.h"
#include "pipeline/program.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

void report_widenings(const StableHloModule& module, std::vector<std::string>& report) {
  for (const auto& [name, spec] : module.tensors) {
    if (spec.metadata.contains(text(kDecisionPrefix, "widened_from"))) {
      const std::any& reason = spec.metadata.at(text(kDecisionPrefix, "form"));
      report.push_back(text("tensor ", in_quotes(name), ": ", std::any_cast<std::string>(reason)));
    }
  }
}

std::string first_and_count(const std::set<std::string>& tensors) {
  return text("tensor ", in_quotes(*tensors.begin()),
              tensors.size() > 1 ? text(" and ", tensors.size() - 1, " more") : "");
}

void report_missed_cuda_kernels(const Graph& graph, std::vector<std::string>& report) {
  std::map<std::string, std::set<std::string>> weights_by_type;
  for (const Edge& edge : graph.edges()) {
    const bool is_taken =
        graph.nodes[edge.consumer].backend == kTunedBackend && cuda_object_for(edge.spec);
    if (!is_taken && edge.spec.is_packed() &&
        graph.nodes[edge.source.node].kind == NodeKind::kWeight) {
      weights_by_type[storage_name(edge.spec)].insert(origin_name(graph, edge.source));
    }
  }
  for (const auto& [type, weights] : weights_by_type) {
    report.push_back(text(first_and_count(weights), ": no CUDA kernel takes this ", type,
                          " weight, so the portable lowering is used"));
  }
  report.emplace_back(
      "the CUDA kernels have never run on a GPU; check them with `packlane verify`");
}

/// On a tuned CPU, the ops that missed their kernels are many times slower than the rest.
void report_missed_kernels(const Graph& graph, std::vector<std::string>& report) {
  std::set<std::string> weights;
  for (const Edge& edge : graph.edges()) {
    const Node& consumer = graph.nodes[edge.consumer];
    if (consumer.backend != kTunedBackend && edge.spec.is_packed()) {
      weights.insert(origin_name(graph, edge.source));
    }
  }
  if (!weights.empty()) {
    report.push_back(text(first_and_count(weights), ": the tuned kernels need the order ",
                          tuned_feed_order().name(), ", so the slower portable lowering is used"));
  }
  if (std::ranges::any_of(graph.nodes, [](const Node& node) {
        return node.op == &kAttentionOp && node.backend != kTunedBackend;
      })) {
    report.emplace_back(
        "the tuned attention does not take this head size, so the slower portable lowering is "
        "used");
  }
}

bool has_quant_types(const Graph& graph) {
  return std::ranges::any_of(graph.nodes,
                             [](const Node& node) { return node.name() == "uniform_dequantize"; });
}

CompiledModel compile_program(const ModelProgram& program, const CompileOptions& options) {
  std::vector functions = {program.resolve(program.prefill(program.batch_tokens()))};
  if (!program.encoder()) {
    functions.push_back(program.resolve(program.decode()));
    functions.push_back(program.resolve(program.head()));
  }
  if (program.slots() > 1) {
    functions.push_back(program.resolve(program.decode_slots()));
    functions.push_back(program.resolve(program.copy_slot()));
  }
  std::vector<std::string> report = program.notes();
  // The prefill has every op that the others have.
  std::ranges::move(summarize(find_expansions(functions[0].graph())), std::back_inserter(report));
  if (has_cpu_kernels(program.target())) {
    report_missed_kernels(functions[0].graph(), report);
  } else if (program.target().tuned_kernels) {
    report_missed_cuda_kernels(functions[0].graph(), report);
  }
  if (options.quant_types && !has_quant_types(functions[0].graph())) {
    report.emplace_back(
        "no weight has exactly one scale for each row, so none got a !quant.uniform type");
  }
  if (program.context() > program.shape().trained_context) {
    report.push_back(text("the context of ", program.context(), " tokens is longer than the ",
                          program.shape().trained_context, " that the model was trained for"));
  }
  StableHloModule module = emit_module(functions, options.emit);
  report_widenings(module, report);
  std::ranges::move(report_unsplit(module.tensors), std::back_inserter(report));
  return {std::move(module),
          program.target(),
          program.shape().architecture,
          program.context(),
          std::move(report),
          program.encoder() ? program.encoder()->pooling() : "",
          program.shape().trained_context};
}

}  // namespace

CompiledModel compile_model(const GgufFile& file, const CompileOptions& options) {
  const ModelProgram program(file, options);
  return within(file.path(), [&] { return compile_program(program, options); });
}

std::string shell_word(std::string_view word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_=+,./:";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string_view::npos) {
    return std::string(word);
  }
  std::string quoted = "'";
  for (const char letter : word) {
    quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  }
  return quoted + "'";
}

std::string iree_compile_command(const Target& target, const StableHloModule& module) {
  std::string command =
      "iree-compile model.mlir -o model.vmfb --iree-hal-executable-object-search-path=.";
  for (const auto& flags : {target.iree_flags, module.iree_flags}) {
    for (const std::string& flag : flags) {
      command += " " + shell_word(flag);
    }
  }
  return command;
}

}  // namespace packlane
