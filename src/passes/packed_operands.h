#pragma once

#include "packlane/passes/passes.h"

namespace packlane {

/// Puts a decode before each packed operand that its op cannot read.
/// Afterwards a packed spec always describes bytes as they lie.
class PackedOperandsPass final : public GraphPass {
 public:
  [[nodiscard]] std::string name() const override { return "packed-operands"; }
  void run(Graph& graph) const override;
};

/// The identity of the value, or of what it is a view of.
std::string origin_name(const Graph& graph, Value value);

/// One line for each encoding and reason, which names the first tensor and counts the others.
std::vector<std::string> summarize(const std::vector<Expansion>& expansions);

}  // namespace packlane
