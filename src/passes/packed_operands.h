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

}  // namespace packlane
