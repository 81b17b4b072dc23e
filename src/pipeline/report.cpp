#include "pipeline/report.h"

#include <algorithm>
#include <map>
#include <set>

#include "passes/packed_operands.h"
#include "passes/sharding.h"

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

/// The ops that missed their kernels are many times slower than the rest.
void report_missed_kernels(const Graph& graph, const Backend& backend,
                           std::vector<std::string>& report) {
  std::map<std::string, std::set<std::string>> tensors_by_reason;
  for (const Node& node : graph.nodes) {
    const Kernel* kernel = backend.find(node.op);
    if (kernel == nullptr || kernel->obstacle == nullptr) {
      continue;
    }
    const std::optional<Obstacle> obstacle =
        kernel->obstacle(graph.input_specs(node), node.attributes);
    if (obstacle && !obstacle->reason.empty()) {
      if (const auto name = graph.spec(node.inputs[obstacle->operand]).identity()) {
        tensors_by_reason[obstacle->reason].insert(*name);
      }
    }
  }
  for (const auto& [reason, tensors] : tensors_by_reason) {
    report.push_back(text("tensor ", in_quotes(*tensors.begin()),
                          tensors.size() > 1 ? text(" and ", tensors.size() - 1, " more") : "",
                          ": ", reason, ", so the slower portable lowering is used"));
  }
}

}  // namespace

std::vector<std::string> compile_report(const ModelProgram& program, const Graph& batch,
                                        const StableHloModule& module) {
  std::vector<std::string> report = program.notes();
  std::ranges::move(summarize(find_expansions(batch)), std::back_inserter(report));
  report_missed_kernels(batch, program.target().active_backend(), report);
  if (program.options().quant_types &&
      std::ranges::count(batch.nodes, "uniform_dequantize", &Node::name) == 0) {
    report.emplace_back(
        "no weight has exactly one scale for each row, so none got a !quant.uniform type");
  }
  if (const int64_t trained = program.model().trained_context; program.context() > trained) {
    report.push_back(text("the context of ", program.context(), " tokens is longer than the ",
                          trained, " that the model was trained for"));
  }
  report_widenings(module, report);
  std::ranges::move(report_unsplit(module.tensors), std::back_inserter(report));
  return report;
}

}  // namespace packlane
