#include "ops/nn/activation.h"

#include <array>
#include <numbers>

#include "base/text.h"
#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

template <class Function>
constexpr Op activation_op(std::string_view name, Function /*function*/) {
  return {
      .name = name,
      .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
        require_dtype(operands[0], {DType::kF32});
        return {{operands[0].shape, DType::kF32}};
      },
      .decompose = [](const Tensors& operands,
                      const Attributes&) { return Tensors{Function{}(operands[0])}; },
      .is_row_wise = any_operand,
  };
}

Tensor approximate_gelu(const Tensor& x) {
  constexpr double kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Tensor stretch = 1 + 0.044715 * x * x;
  const Tensor twice_the_gate = 1 + tanh(kScale * x * stretch);
  return x * 0.5 * twice_the_gate;
}

struct ActivationEntry {
  std::string_view flag;
  Op op;
};

/// In the order of the enum.
const std::array<ActivationEntry, 8> kActivations = {{
    {"silu", activation_op("silu", [](const Tensor& x) { return x * sigmoid(x); })},
    {"gelu", activation_op("gelu_tanh", [](const Tensor& x) { return approximate_gelu(x); })},
    {"gelu_erf",
     activation_op("gelu_erf",
                   [](const Tensor& x) { return x * 0.5 * (1 + erf(x / std::numbers::sqrt2)); })},
    {"relu", activation_op("relu", [](const Tensor& x) { return relu(x); })},
    {"relu_squared", activation_op("relu_squared", [](const Tensor& x) { return relu(x) * x; })},
    {"sigmoid", activation_op("sigmoid", [](const Tensor& x) { return sigmoid(x); })},
    {"tanh", activation_op("tanh_activation", [](const Tensor& x) { return tanh(x); })},
    {"clamped_swiglu", {.name = "clamped_swiglu"}},
}};

template <class Predicate>
std::optional<Activation> find_activation(const Predicate& matches) {
  const auto* entry = std::ranges::find_if(kActivations, matches);
  if (entry == kActivations.end()) {
    return std::nullopt;
  }
  return static_cast<Activation>(entry - kActivations.begin());
}

}  // namespace

Tensor activate(Activation activation, const Tensor& x) {
  const Op& op = kActivations.at(static_cast<size_t>(activation)).op;
  if (op.infer == nullptr) {
    fail(op.name, " is only for a gate");
  }
  return apply_single(op, {x});
}

Tensor gated(Activation activation, const Tensor& gate, const Tensor& up) {
  if (activation != Activation::kClampedSwiglu) {
    return activate(activation, gate) * up;
  }
  const Tensor limited = minimum(gate, kSwigluLimit);
  const Tensor activated = limited * sigmoid(limited * kSwigluSlope);
  return activated * (clamp(up, -kSwigluLimit, kSwigluLimit) + 1);
}

Tensor soft_capped(const Tensor& x, double cap) {
  return cap == 0 ? x : tanh(x / cap) * cap;
}

std::optional<Activation> activation_of(const Op* op) {
  return find_activation([op](const ActivationEntry& entry) { return &entry.op == op; });
}

void state_activation(Attributes& attributes, Activation activation) {
  attributes.emplace(kActivations.at(static_cast<size_t>(activation)).flag, int64_t{1});
}

std::optional<Activation> stated_activation(const Attributes& attributes) {
  return find_activation([&](const ActivationEntry& entry) { return attributes.flag(entry.flag); });
}

}  // namespace packlane
