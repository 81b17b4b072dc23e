// How each token of a mixture-of-experts layer chooses its experts.
#pragma once

#include <optional>

#include "tensor/named_operands.h"

namespace packlane {

struct RoutingOptions {
  /// How many experts each token chooses. The first of equal ones wins.
  int64_t used = 1;
  /// Whether an expert's probability is the sigmoid of its score, and not the softmax.
  bool is_sigmoid = false;
  /// Whether the probabilities of the chosen experts are divided by their sum.
  bool normalizes = true;
  /// Multiplies the routing weights.
  double scale = 1;
  /// With more than one group of neighbouring experts, a token chooses only within the best
  /// `used_groups`. A group is ranked by the sum of its `group_leaders` best experts: 1 or 2.
  int64_t groups = 1;
  int64_t used_groups = 1;
  int64_t group_leaders = 2;

  /// As attributes of the op, where those with their default, but for `used`, are left out.
  static RoutingOptions parse(const Attributes& attributes);
  [[nodiscard]] Attributes flatten() const;
};

/// An expert that a token has not chosen has this routing weight. A chosen one's may be 0 or NaN.
inline constexpr float kNotChosen = -1;

/// From scores [rows, experts] to the routing weight of each expert, of the same shape. The bias
/// [experts] is added to the probabilities for the choice, and not for the weights. A NaN score
/// makes the weights of its row NaN.
Tensor route(const Tensor& scores, const std::optional<Tensor>& selection_bias,
             const RoutingOptions& options);

/// The operands are "scores" and perhaps "selection_bias".
extern const Op kRouteOp;

}  // namespace packlane
