// The activations that fusion can fold into a product.
#pragma once

#include <optional>

#include "ops/nn/activation_kind.h"
#include "packlane/tensor/op.h"

namespace packlane {

Tensor activate(Activation activation, const Tensor& x);

/// activate(gate) * up, as in a gated feed-forward network.
Tensor gated(Activation activation, const Tensor& gate, const Tensor& up);

/// Brings values smoothly into (-cap, cap). A cap of 0 leaves them alone.
Tensor soft_capped(const Tensor& x, double cap);

/// Which activation an op is, if any.
std::optional<Activation> activation_of(const Op* op);

/// A fused op states its activation as a flag of that name, such as "relu = 1".
void state_activation(Attributes& attributes, Activation activation);
std::optional<Activation> stated_activation(const Attributes& attributes);

}  // namespace packlane
