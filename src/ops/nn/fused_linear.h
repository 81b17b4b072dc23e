// The ops that LLM fusion makes of matmuls and what surrounds them.
#pragma once

#include <optional>
#include <vector>

#include "packlane/tensor/op.h"

namespace packlane {

/// Whether the op is `linear` or `gated_linear`.
bool is_fused_linear(const Op* op);

/// The operands of `linear` and `gated_linear` by role, as tensors, specs or graph values.
///
/// With n = norm(x), product i is n * transpose(weights[i]) * scales[i] + biases[i]. `linear` gives
/// each product, and `gated_linear` silu(first) * second. With a span, only the first span[1] rows
/// of the results are defined.
template <class T>
struct LinearOperands {
  T x;
  std::vector<T> weights = {};
  std::vector<std::optional<T>> biases = {};
  /// One element each.
  std::vector<std::optional<T>> scales = {};
  /// An RMS norm, or with a bias a layer norm.
  std::optional<T> norm = {};
  std::optional<T> norm_bias = {};
  double epsilon = 0;
  /// If not empty, the product of the one weight is split into products of these widths.
  std::vector<int64_t> parts = {};
  /// Whether `gelu_tanh` takes the place of SiLU, or is applied to the one product of a `linear`.
  bool gelu = false;
  /// The one product of a `linear` goes through this RMS norm, and is then added to the residual.
  std::optional<T> post_norm = {};
  double post_epsilon = 0;
  std::optional<T> residual = {};
  std::optional<T> span = {};

  /// The attribute "operands" names the role of each operand. Scales and biases follow their
  /// weight.
  static LinearOperands parse(const std::vector<T>& operands, const Attributes& attributes) {
    LinearOperands parsed = {operands[0]};
    std::string_view roles = attributes.word("operands");
    for (size_t i = 1; i < operands.size(); ++i) {
      roles.remove_prefix(roles.find(',') + 1);
      const std::string_view role = roles.substr(0, roles.find(','));
      if (role == "weight") {
        parsed.add_weight(operands[i]);
      } else if (role == "scale") {
        parsed.scales.back() = operands[i];
      } else if (role == "bias") {
        parsed.biases.back() = operands[i];
      } else if (role == "norm") {
        parsed.norm = operands[i];
        parsed.epsilon = attributes.number("epsilon");
      } else if (role == "norm_bias") {
        parsed.norm_bias = operands[i];
      } else if (role == "post_norm") {
        parsed.post_norm = operands[i];
        parsed.post_epsilon = attributes.number("post_epsilon");
      } else {
        (role == "residual" ? parsed.residual : parsed.span) = operands[i];
      }
    }
    if (attributes.contains("parts")) {
      parsed.parts = attributes.list("parts");
    }
    parsed.gelu = attributes.flag("gelu");
    return parsed;
  }

  void add_weight(const T& weight, const std::optional<T>& scale = {},
                  const std::optional<T>& bias = {}) {
    weights.push_back(weight);
    scales.push_back(scale);
    biases.push_back(bias);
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
    add(norm_bias, "norm_bias");
    for (size_t i = 0; i < weights.size(); ++i) {
      add(weights[i], "weight");
      add(scales[i], "scale");
      add(biases[i], "bias");
    }
    add(post_norm, "post_norm");
    add(residual, "residual");
    add(span, "span");
    Attributes attributes = {{"operands", roles}};
    if (norm) {
      attributes.emplace("epsilon", epsilon);
    }
    if (post_norm) {
      attributes.emplace("post_epsilon", post_epsilon);
    }
    if (!parts.empty()) {
      attributes.emplace("parts", parts);
    }
    if (gelu) {
      attributes.emplace("gelu", int64_t{1});
    }
    return {operands, attributes};
  }
};

}  // namespace packlane
