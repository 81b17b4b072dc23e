// Mixture of experts: each row goes through a few of many gated networks.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "packlane/tensor/op.h"

namespace packlane {

/// One matrix for each expert, [experts, out, in], and perhaps f32 [experts] factors for them.
template <class T>
struct ExpertMatrices {
  T weight;
  std::optional<T> scale = {};
};

/// The operands of `experts` by role, as tensors, specs or graph values.
///
/// Each row of x [rows, width] chooses the `used` experts with the highest scores [rows, experts];
/// the first wins a tie. With n = rms_norm(x, norm), an expert gives down(silu(gate(n)) * up(n)).
/// The result is their sum, weighted by the softmax of the chosen scores, plus the residual. A NaN
/// score makes its row NaN. With a span, only the first span[1] rows of the result are defined.
template <class T>
struct ExpertOperands {
  T x;
  T scores;
  ExpertMatrices<T> gate;
  ExpertMatrices<T> up;
  ExpertMatrices<T> down;
  int64_t used = 1;
  std::optional<T> norm = {};
  double epsilon = 0;
  std::optional<T> residual = {};
  std::optional<T> span = {};

  /// The attribute "operands" names the role of each operand, in the order of the members.
  static ExpertOperands parse(const std::vector<T>& operands, const Attributes& attributes) {
    std::string_view roles = attributes.word("operands");
    size_t next = 0;
    const auto take = [&] {
      roles.remove_prefix(std::min(roles.find(','), roles.size() - 1) + 1);
      return operands.at(next++);
    };
    const auto take_if = [&](std::string_view role) {
      return roles.starts_with(role) ? std::optional(take()) : std::nullopt;
    };
    return {.x = take(),
            .scores = take(),
            .gate = {take(), take_if("scale")},
            .up = {take(), take_if("scale")},
            .down = {take(), take_if("scale")},
            .used = attributes.integer("used"),
            .norm = take_if("norm"),
            .epsilon = attributes.contains("epsilon") ? attributes.number("epsilon") : 0,
            .residual = take_if("residual"),
            .span = take_if("span")};
  }

  [[nodiscard]] std::pair<std::vector<T>, Attributes> flatten() const {
    std::vector<T> operands = {x, scores};
    std::string roles = "x,scores";
    const auto add = [&](const std::optional<T>& operand, const char* role) {
      if (operand) {
        operands.push_back(*operand);
        roles.append(",").append(role);
      }
    };
    for (const auto& [matrices, role] :
         {std::pair(&gate, "gate"), std::pair(&up, "up"), std::pair(&down, "down")}) {
      add(matrices->weight, role);
      add(matrices->scale, "scale");
    }
    add(norm, "norm");
    add(residual, "residual");
    add(span, "span");
    Attributes attributes = {{"operands", roles}, {"used", used}};
    if (norm) {
      attributes.emplace("epsilon", epsilon);
    }
    return {operands, attributes};
  }
};

/// Only the experts that some row chooses are read.
Tensor mix_experts(const ExpertOperands<Tensor>& operands);

/// Whether each element is one of the `count` largest along the last axis. The first wins a tie.
Tensor is_among_largest(const Tensor& x, int64_t count);

/// The body of the loop in the decomposition of `experts`. Its operands are those of `experts`,
/// with each row's shares for the scores; then a table of the first chosen expert from each number
/// on, an i32 expert, and the sum so far. It gives the next expert, or the number of experts after
/// the last, and the sum with this expert's part.
extern const Op kExpertStepOp;

}  // namespace packlane
