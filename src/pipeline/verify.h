// Checks a compiled model against eager execution.
//
// A module shows only its results, so a second one, the probe, is made from the same resolved
// graphs and reads the same archive, but returns what every op computes. Each op is then run
// eagerly on the operands that the compiled one got, so that an error is charged to its source.
#pragma once

#include "graph/interpreter.h"
#include "packlane/runtime/session.h"
#include "pipeline/program.h"

namespace packlane {

struct Comparison {
  /// "blk.3", or "embedding", "head" or "logits".
  std::string layer;
  /// "linear of 'blk.3.ffn_down.weight' in decode"
  std::string op;
  /// The norm of the difference over that of the eager result. NaN if either is not finite.
  double error = 0;
  double tolerance = 0;

  [[nodiscard]] bool diverges() const { return !(error <= tolerance); }
};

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
