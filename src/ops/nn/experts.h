// Mixture of experts: each row goes through a few of many feed-forward networks.
#pragma once

#include <optional>

#include "ops/nn/activation_kind.h"
#include "tensor/named_operands.h"

namespace packlane {

/// One matrix for each expert, [experts, out, in]. A product is multiplied by its expert's scale,
/// f32 [experts], and then gets its bias, f32 [experts, out].
template <class T>
struct ExpertMatrices {
  T weight;
  std::optional<T> scale = {};
  std::optional<T> bias = {};

  /// The matrices of a call under one of the roles "gate", "up", "gate_up" and "down".
  static ExpertMatrices of(const NamedOperands<T>& call, std::string_view role) {
    return {call[role], call.find(text(role, "_scale")), call.find(text(role, "_bias"))};
  }
};

/// An expert gives down(activation(gate(x)) * up(x)), or without a gate down(activation(up(x))).
struct Experts {
  std::optional<ExpertMatrices<Tensor>> gate;
  ExpertMatrices<Tensor> up;
  ExpertMatrices<Tensor> down;
  Activation activation = Activation::kSilu;
  /// Whether each matrix of `up` has the rows of the gate first, and then its own.
  bool has_gate_in_up = false;
};

/// The sum of the experts' results for x [rows, width], each times its routing weight from `route`.
/// Only the experts that some row has chosen are read.
Tensor mix_experts(const Tensor& x, const Tensor& routing_weights, const Experts& experts);

/// The operands are "x", "routing_weights" and the matrices. Fusion puts the operands and the
/// attributes of `route` in the place of the routing weights, and adds "norm" and "residual".
extern const Op kExpertsOp;

/// The roles of the matrices that a call multiplies x by, in the order gate, up.
template <class T>
std::vector<std::string_view> input_roles(const NamedOperands<T>& call) {
  using Roles = std::vector<std::string_view>;
  return call.has("gate") ? Roles{"gate", "up"} : Roles{call.has("up") ? "up" : "gate_up"};
}

}  // namespace packlane
