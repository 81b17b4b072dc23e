#pragma once

#include <map>

#include "packlane/passes/passes.h"

namespace packlane {

/// Replaces each packed weight by typed tensors, and its readers by the ops that take those. A
/// weight that has no such form becomes floats.
class TypedWeightsPass final : public GraphPass {
 public:
  [[nodiscard]] std::string name() const override { return "typed-weights"; }
  void run(Graph& graph) const override;
};

/// Whether the pass has made this tensor.
bool is_typed_part(const TensorSpec& spec);

/// Throws if the pass has turned a weight into floats.
void refuse_untyped_weights(const Graph& graph);

/// For each encoding that the pass has replaced among these tensors: what that costs, if anything.
std::vector<std::string> report_typed_weights(const std::map<std::string, TensorSpec>& tensors);

}  // namespace packlane
