// Checks a compiled model against eager execution.
#pragma once

#include "packlane/runtime/session.h"
#include "pipeline/op_checks.h"
#include "pipeline/program.h"

namespace packlane {

class Verifier {
 public:
  /// Throws, naming the tensor, if a weight or a scale is not finite.
  Verifier(const GgufFile& file, const CompileOptions& options);

  [[nodiscard]] const StableHloModule& probe() const { return probe_; }
  /// One comparison for each op in the order of execution, and last the model's own logits.
  std::vector<Comparison> run(Module& probe, Session& model) const;

 private:
  ModelProgram program_;
  /// The same with an f16 cache, if it has a quantized one.
  std::optional<ModelProgram> unquantized_;
  /// All but the last are run as a batch.
  std::vector<int32_t> tokens_;
  std::vector<ResolvedComputeGraph> functions_;
  StableHloModule probe_;
};

}  // namespace packlane
