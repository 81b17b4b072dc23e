#include "pipeline/report.h"

#include <algorithm>
#include <map>
#include <set>

#include "backends/cpu/objects.h"
#include "backends/stablehlo/typed_weights.h"
#include "base/text.h"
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

std::vector<std::string> compile_report(std::span<const ResolvedComputeGraph> functions,
                                        const Target& target, const CompileOptions& options,
                                        const StableHloModule& module) {
  std::vector<std::string> report;
  if (target.name == "aarch64" && !has_kernel_objects("neon")) {
    report.emplace_back(
        "the slower portable lowering is used; pip install 'packlane[cross]' adds tuned kernels "
        "for Arm");
  }
  bool has_quant_types = false;
  for (const ResolvedComputeGraph& function : functions) {
    const Graph& graph = function.graph();
    std::ranges::move(summarize(find_expansions(graph)), std::back_inserter(report));
    report_missed_kernels(graph, target.active_backend(), report);
    has_quant_types = has_quant_types || std::ranges::any_of(graph.nodes, [](const Node& node) {
                        return node.attributes.contains("scale_bits");
                      });
  }
  if (options.quant_types && !has_quant_types) {
    report.emplace_back(
        "no weight has exactly one scale for each row, so none got a !quant.uniform type");
  }
  std::ranges::move(report_typed_weights(module.tensors), std::back_inserter(report));
  report_widenings(module, report);
  std::ranges::move(report_unsplit(module.tensors), std::back_inserter(report));
  return report;
}

}  // namespace packlane
