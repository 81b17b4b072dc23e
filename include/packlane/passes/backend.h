// A back end is a table from ops to kernels. Passes, the module writer, the compile report, `plan`
// and `verify` all read that table. docs/extending.md has a recipe.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "packlane/tensor/op.h"

namespace packlane {

class ConversionContext;
struct Node;
struct SsaValue;

/// Why a kernel does not take a call.
struct Obstacle {
  size_t operand = 0;
  /// The compile report gives it, if the operand is a weight or a state. Empty if no user need
  /// know.
  std::string reason = {};
};

/// How a back end computes one op. Only `op` must be set.
struct Kernel {
  const Op* op;
  /// Writes the body of the op's composite. Without it, that is the op's decomposition.
  std::vector<SsaValue> (*emit)(ConversionContext& context, const Node& node,
                                const std::vector<SsaValue>& operands) = nullptr;
  std::optional<Obstacle> (*obstacle)(const TensorSpecs& operands,
                                      const Attributes& attributes) = nullptr;
  /// The order that it wants for an operand that is a state.
  std::optional<BlockOrder> (*state_order)(const TensorSpecs& operands,
                                           const Attributes& attributes, size_t operand) = nullptr;
  /// The memory that it needs besides the operands and the results.
  int64_t (*scratch_bytes)(const TensorSpecs& operands, const Attributes& attributes) = nullptr;
  /// The relative error that it may have beyond f32 rounding, as from 8-bit activations.
  double tolerance = 0;
};

inline constexpr std::string_view kTunedBackend = "tuned";
inline constexpr std::string_view kPortableBackend = "portable";

/// Ops without a kernel are written as their decomposition, in which kernels apply again.
struct Backend {
  /// What `Node::backend` becomes for an op that a kernel takes.
  std::string_view name = kTunedBackend;
  std::vector<Kernel> kernels = {};
  /// Whether it multiplies by a matrix, or by a stack of them, in its stored format. If not, the
  /// weight is widened. Without this function it takes every format.
  bool (*takes_matrix)(const TensorSpec& matrix) = nullptr;
  /// Whether its kernels skip a batch's padding, so that a large batch costs a short prompt
  /// nothing.
  bool skips_padding = false;
  /// Whether the rows of a prompt go to kernels, such as a matrix unit's, that round otherwise than
  /// those that replies use.
  bool has_prompt_core = false;
  /// Gives a kernel, or null, for a call that the table does not take. It is asked about the
  /// primitive ops too.
  const Kernel* (*fallback)(const Node& node, const TensorSpecs& operands) = nullptr;

  /// Null if the table lacks the op.
  [[nodiscard]] const Kernel* find(const Op* op) const;
  /// The op's kernel if that takes these operands, or else the fallback's, or null.
  [[nodiscard]] const Kernel* kernel_for(const Node& node, const TensorSpecs& operands) const;
};

/// It has no kernels.
const Backend& portable_backend();

}  // namespace packlane
