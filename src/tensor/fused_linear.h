// The ops that LLM fusion makes of matmuls and what surrounds them.
#pragma once

#include <optional>
#include <vector>

#include "packlane/tensor/op.h"

namespace packlane {

/// The operands of `linear` and `gated_linear` by role, as tensors, specs or graph values.
///
/// With n = rms_norm(x, norm) and p[i] = n * transpose(weights[i]) + biases[i], `linear` gives
/// each p[i], plus the residual if there is one weight, and `gated_linear` silu(p[0]) * p[1].
/// With a span, only the first span[1] rows of the results are defined.
template <class T>
struct LinearOperands {
  T x;
  std::vector<T> weights = {};
  std::vector<std::optional<T>> biases = {};
  std::optional<T> norm = {};
  double epsilon = 0;
  std::optional<T> residual = {};
  std::optional<T> span = {};

  /// The attribute "operands" names the role of each operand. A bias follows its weight.
  static LinearOperands parse(const std::vector<T>& operands, const Attributes& attributes) {
    LinearOperands parsed = {operands[0]};
    std::string_view roles = attributes.word("operands");
    for (size_t i = 1; i < operands.size(); ++i) {
      roles.remove_prefix(roles.find(',') + 1);
      if (roles.starts_with("weight")) {
        parsed.weights.push_back(operands[i]);
        parsed.biases.emplace_back();
      } else if (roles.starts_with("bias")) {
        parsed.biases.back() = operands[i];
      } else if (roles.starts_with("norm")) {
        parsed.norm = operands[i];
        parsed.epsilon = attributes.number("epsilon");
      } else {
        (roles.starts_with("residual") ? parsed.residual : parsed.span) = operands[i];
      }
    }
    return parsed;
  }

  [[nodiscard]] std::pair<std::vector<T>, Attributes> flatten() const {
    std::vector<T> operands = {x};
    std::string roles = "x";
    const auto add = [&](const std::optional<T>& operand, const char* role) {
      if (operand) {
        operands.push_back(*operand);
        roles.append(",").append(role);
      }
    };
    add(norm, "norm");
    for (size_t i = 0; i < weights.size(); ++i) {
      add(weights[i], "weight");
      add(biases[i], "bias");
    }
    add(residual, "residual");
    add(span, "span");
    Attributes attributes = {{"operands", roles}};
    if (norm) {
      attributes.emplace("epsilon", epsilon);
    }
    return {operands, attributes};
  }
};

}  // namespace packlane
