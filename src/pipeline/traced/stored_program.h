#pragma once

#include "packlane/hlo/emitter.h"
#include "packlane/runtime/module.h"
#include "pipeline/op_checks.h"

namespace packlane {

/// The graphs in the bundle of a traced or imported program, with the weights of its archive.
///
/// The checks call each function once, in order, with seeded inputs: floats from -1 to 1, and
/// integers that are 0 or 1. The modules must be newly loaded, so that their states are zeros.
class StoredProgram {
 public:
  explicit StoredProgram(const std::string& folder);

  [[nodiscard]] const std::vector<ResolvedComputeGraph>& functions() const { return functions_; }
  [[nodiscard]] StableHloModule probe() const;
  /// One comparison for each op, and one for each result of the program's own module.
  std::vector<Comparison> verify(Module& probe, Module& program) const;
  /// Only the results, against those of eager execution. It needs no probe.
  std::vector<Comparison> compare_results(Module& program) const;

 private:
  void compare(const Graph& graph, const Tensors& actual, std::span<const Tensor> expected,
               double tolerance, std::vector<Comparison>& comparisons) const;

  std::vector<ResolvedComputeGraph> functions_;
  EmitOptions emit_;
  bool is_tuned_ = false;
};

}  // namespace packlane
