// The decomposition is a loop over the experts that some row has chosen. So one expert is read
// at a time, and the size of the module does not depend on their number.
#include "ops/nn/experts.h"

#include "ops/nn/activation.h"
#include "ops/nn/head_linear.h"
#include "ops/nn/heads.h"
#include "ops/nn/routing.h"
#include "ops/packed/packed_product.h"
#include "ops/primitive/loops.h"
#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

void check_expert_matrices(const NamedOperands<TensorSpec>& call, std::string_view role,
                           const Shape& shape) {
  require_dtype(call[role], {DType::kF32, DType::kF16, DType::kBF16});
  if (call[role].shape != shape) {
    fail("operand ", in_quotes(role), " has shape ", call[role].shape, ", but the others call for ",
         shape);
  }
  require_floats(call, text(role, "_scale"), {shape[0]});
  require_floats(call, text(role, "_bias"), {shape[0], shape[1]});
}

TensorSpecs infer_experts(const TensorSpecs& operands, const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  if (call["x"].rank() != 2 || call["down"].rank() != 3) {
    fail("needs [rows, width] and [experts, out, in]; got ", call["x"].shape, " and ",
         call["down"].shape);
  }
  const int64_t rows = call["x"].shape[0];
  const int64_t width = call["x"].shape[1];
  const int64_t experts = call["down"].shape[0];
  const int64_t inner_width = call["down"].shape[2];
  require_dtype(call["x"], {DType::kF32});
  require_floats(call, "routing_weights", {rows, experts});
  require_floats(call, "scores", {rows, experts});
  for (const std::string_view role : input_roles(call)) {
    check_expert_matrices(call, role, {experts, (role == "gate_up" ? 2 : 1) * inner_width, width});
  }
  check_expert_matrices(call, "down", {experts, width, inner_width});
  require_floats(call, "norm", {width});
  require_floats(call, "residual", {rows, width});
  return {{call["x"].shape, DType::kF32}};
}

/// i32 [experts + 1]: the first chosen expert from each number on, or else the number of experts.
/// It is a table because IREE fails on a loop that reduces over an iota that is also used outside.
Tensor first_chosen_from(const Tensor& routing_weights) {
  const auto count = static_cast<int>(routing_weights.size(1));
  const Tensor experts = iota(count);
  const Tensor chosen = reduce_min(select(less(routing_weights, 0), count, experts), {0});
  const Tensor starts = unsqueeze(iota(count + 1), 1);
  return reduce_min(select(less(chosen, starts), count, chosen), {1});
}

Tensor expert_product(const Tensor& x, const ExpertMatrices<Tensor>& matrices,
                      const Tensor& expert) {
  Tensor product = stacked_product(x, matrices.weight, expert);
  if (matrices.scale) {
    product = product * dynamic_slice(*matrices.scale, 0, expert, 1);
  }
  return matrices.bias ? product + dynamic_slice(*matrices.bias, 0, expert, 1) : product;
}

/// After the named operands come an i32 expert and the sum so far. The results are the next chosen
/// expert, or the number of experts after the last, and the sum with this expert's part.
Tensors decompose_expert_step(const Tensors& operands, const Attributes& attributes) {
  const NamedOperands<Tensor> call({operands.begin(), operands.end() - 2}, attributes);
  const Tensor& expert = operands.end()[-2];
  Tensors inputs;
  for (const std::string_view role : input_roles(call)) {
    inputs.push_back(expert_product(call["x"], ExpertMatrices<Tensor>::of(call, role), expert));
  }
  if (call.has("gate_up")) {
    inputs = split(inputs[0], Shape(2, call["down"].size(2)));
  }
  const Activation activation = stated_activation(attributes).value_or(Activation::kSilu);
  const Tensor inner = inputs.size() == 2 ? gated(activation, inputs[0], inputs[1])
                                          : activate(activation, inputs[0]);
  const Tensor output = expert_product(inner, ExpertMatrices<Tensor>::of(call, "down"), expert);
  const Tensor weight = dynamic_slice(call["routing_weights"], 1, expert, 1);
  const Tensor part = output * weight;
  // Multiplying by zero would let a NaN into the rows that have not chosen this expert.
  const Tensor sum = operands.back() + select(less(weight, 0), 0, part);
  return {squeeze(dynamic_slice(call["first_chosen"], 0, expert + 1, 1), 0), sum};
}

const Op kExpertStepOp = {
    .name = "expert_step",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      return {{{}, DType::kI32}, {operands.back().shape, DType::kF32}};
    },
    .decompose = decompose_expert_step,
    .reads_packed = is_packed_stack,
};

Tensors decompose_experts(const Tensors& operands, const Attributes& attributes) {
  NamedOperands<Tensor> call(operands, attributes);
  if (call.has("norm")) {
    call.replace("x", rms_norm(call["x"], call["norm"], attributes.number("epsilon")));
  }
  if (call.has("scores")) {
    call.add("routing_weights",
             route(call["scores"], call.find("selection_bias"), RoutingOptions::parse(attributes)));
  }
  const Tensor first_chosen = first_chosen_from(call["routing_weights"]);
  call.add("first_chosen", first_chosen);
  const Tensor start = squeeze(slice(first_chosen, 0, 0, 1), 0);
  const Tensor end = full({}, static_cast<double>(call["down"].size(0)), DType::kI32);
  const Tensor sum = loop(kExpertStepOp, call.attributes, call.values(), start, end,
                          {full(call["x"].shape(), 0)})[0];
  return {call.has("residual") ? sum + call["residual"] : sum};
}

void add_matrices(NamedOperands<Tensor>& call, std::string_view role,
                  const ExpertMatrices<Tensor>& matrices) {
  call.add(role, matrices.weight);
  for (const auto& [suffix, part] :
       {std::pair("_scale", matrices.scale), {"_bias", matrices.bias}}) {
    if (part) {
      call.add(text(role, suffix), cast(*part, DType::kF32));
    }
  }
}

}  // namespace

const Op kExpertsOp = {
    .name = "experts",
    .infer = infer_experts,
    .decompose = decompose_experts,
    .reads_packed = is_packed_stack,
    .is_row_wise =
        [](const TensorSpecs&, const Attributes& attributes, size_t operand) {
          return has_role(attributes, operand, {"x", "scores", "routing_weights", "residual"});
        },
    .skips_padding = true,
    .is_product = true,
    .scratch_bytes = portable_product_bytes,
};

Tensor mix_experts(const Tensor& x, const Tensor& routing_weights, const Experts& experts) {
  NamedOperands<Tensor> call;
  call.add("x", x).add("routing_weights", routing_weights);
  if (experts.gate) {
    add_matrices(call, "gate", *experts.gate);
  }
  add_matrices(call, experts.has_gate_in_up ? "gate_up" : "up", experts.up);
  add_matrices(call, "down", experts.down);
  if (experts.activation != Activation::kSilu) {
    state_activation(call.attributes, experts.activation);
  }
  return apply_op(kExpertsOp, call)[0];
}

}  // namespace packlane
