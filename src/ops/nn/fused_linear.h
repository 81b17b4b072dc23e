// The ops that LLM fusion makes of matmuls and what surrounds them.
#pragma once

#include <optional>
#include <vector>

#include "ops/nn/activation.h"
#include "tensor/named_operands.h"

namespace packlane {

extern const Op kLinearOp;
extern const Op kGatedLinearOp;

/// The operands of `linear` and `gated_linear` by role, as tensors, specs or graph values.
///
/// With n = norm(x), product i is n * transpose(weights[i]) * scales[i] + biases[i]. `linear` gives
/// each product, and `gated_linear` activation(first) * second. With a span, only the first span[1]
/// rows of the results are defined.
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
  /// It takes the place of SiLU in a gate, or is applied to the one product of a `linear`.
  std::optional<Activation> activation = {};
  /// The one product of a `linear` goes through this RMS norm, and is then added to the residual.
  std::optional<T> post_norm = {};
  double post_epsilon = 0;
  std::optional<T> residual = {};
  std::optional<T> span = {};

  /// Scales and biases follow their weight.
  static LinearOperands parse(const std::vector<T>& operands, const Attributes& attributes) {
    const NamedOperands<T> call(operands, attributes);
    LinearOperands parsed = {.x = call["x"],
                             .norm = call.find("norm"),
                             .norm_bias = call.find("norm_bias"),
                             .epsilon = attributes.number("epsilon", 0),
                             .activation = stated_activation(attributes),
                             .post_norm = call.find("post_norm"),
                             .post_epsilon = attributes.number("post_epsilon", 0),
                             .residual = call.find("residual"),
                             .span = call.find("span")};
    for (size_t i = 0; i < operands.size(); ++i) {
      if (const std::string& role = call.roles()[i]; role == "weight") {
        parsed.add_weight(operands[i]);
      } else if (role == "scale" || role == "bias") {
        (role == "scale" ? parsed.scales : parsed.biases).back() = operands[i];
      }
    }
    if (attributes.contains("parts")) {
      parsed.parts = attributes.list("parts");
    }
    return parsed;
  }

  void add_weight(const T& weight, const std::optional<T>& scale = {},
                  const std::optional<T>& bias = {}) {
    weights.push_back(weight);
    scales.push_back(scale);
    biases.push_back(bias);
  }

  [[nodiscard]] NamedOperands<T> flatten() const {
    NamedOperands<T> call;
    call.add("x", x).add("norm", norm).add("norm_bias", norm_bias);
    for (size_t i = 0; i < weights.size(); ++i) {
      call.add("weight", weights[i]).add("scale", scales[i]).add("bias", biases[i]);
    }
    call.add("post_norm", post_norm).add("residual", residual).add("span", span);
    if (norm) {
      call.attributes.emplace("epsilon", epsilon);
    }
    if (post_norm) {
      call.attributes.emplace("post_epsilon", post_epsilon);
    }
    if (!parts.empty()) {
      call.attributes.emplace("parts", parts);
    }
    if (activation) {
      state_activation(call.attributes, *activation);
    }
    return call;
  }
};

}  // namespace packlane
