// A module shows only its results, so a second one, the probe, is made from the same resolved
// graphs and reads the same archive, but returns what every op computes. Each op is then run
// eagerly on the operands that the compiled one got, so that an error is charged to its source.
#pragma once

#include <span>

#include "graph/interpreter.h"

namespace packlane {

// A wrong layout or a wrong kernel gives errors of about 1.
inline constexpr double kFloatTolerance = 0.005;
/// In a quantized cache, a difference in the last bit may turn one code into the next.
inline constexpr double kRoundedTolerance = 0.1;
/// For the errors of all layers together.
inline constexpr double kWholeTolerance = 0.3;

struct Comparison {
  /// "blk.3", or "embedding", "head" or "logits". In a program, the function and the kind of op.
  std::string layer;
  /// "linear of 'blk.3.ffn_down.weight' in decode"
  std::string op;
  /// The norm of the difference over that of the eager result. NaN if either is not finite.
  double error = 0;
  double tolerance = 0;

  [[nodiscard]] bool diverges() const { return !(error <= tolerance); }
};

double relative_error(std::span<const float> actual, std::span<const float> expected);
/// The same without the values that are the same infinity, or NaN, on both sides. A program may
/// compute those on purpose, as in a mask.
double relative_error_of_finite(const Tensor& actual, const Tensor& expected);

/// The graph with all its floats as outputs, and then the values that are `kept`. The caches are
/// left out, being of no common layout; a fault in one shows in the attention that reads it.
ResolvedComputeGraph exposed(const ResolvedComputeGraph& resolved,
                             const std::vector<Value>& kept = {});

bool has_quantized_cache(const Graph& graph, const Node& node);

enum class Subject : uint8_t { kModel, kProgram };

/// Adds a comparison for each op of a function of the probe, whose call has given `outputs`.
void check_ops(const ResolvedComputeGraph& function, const Tensors& inputs, const Tensors& outputs,
               Interpreter& interpreter, Subject subject, std::vector<Comparison>& comparisons);

}  // namespace packlane
