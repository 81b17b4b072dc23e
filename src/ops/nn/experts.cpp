// The decomposition is a loop over the experts that some row has chosen. So one expert is read
// at a time, and the size of the module does not depend on their number.
#include "ops/nn/experts.h"

#include <limits>

#include "base/text.h"
#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "ops/packed/packed_product.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

/// The share of an expert that a row has not chosen. A chosen one's may be 0 or NaN.
constexpr double kNotChosen = -1;

void check_expert_operand(std::string_view role, const TensorSpec& operand, const Shape& shape) {
  if (operand.shape != shape) {
    fail("operand ", in_quotes(role), " has shape ", operand.shape, ", but the others call for ",
         shape);
  }
}

void check_expert_floats(std::string_view role, const std::optional<TensorSpec>& operand,
                         const Shape& shape) {
  if (operand) {
    require_dtype(*operand, {DType::kF32});
    check_expert_operand(role, *operand, shape);
  }
}

void check_expert_matrices(std::string_view role, const ExpertMatrices<TensorSpec>& matrices,
                           const Shape& shape) {
  require_dtype(matrices.weight, {DType::kF32, DType::kF16, DType::kBF16});
  check_expert_operand(role, matrices.weight, shape);
  check_expert_floats("scale", matrices.scale, {shape[0]});
}

TensorSpecs infer_experts(const TensorSpecs& operands, const Attributes& attributes) {
  const auto parsed = ExpertOperands<TensorSpec>::parse(operands, attributes);
  if (parsed.x.rank() != 2 || parsed.gate.weight.rank() != 3) {
    fail("needs [rows, width] and [experts, out, width]; got ", parsed.x.shape, " and ",
         parsed.gate.weight.shape);
  }
  const int64_t rows = parsed.x.shape[0];
  const int64_t width = parsed.x.shape[1];
  const int64_t experts = parsed.gate.weight.shape[0];
  const int64_t inner_width = parsed.gate.weight.shape[1];
  require_dtype(parsed.x, {DType::kF32});
  check_expert_floats("scores", parsed.scores, {rows, experts});
  check_expert_matrices("gate", parsed.gate, {experts, inner_width, width});
  check_expert_matrices("up", parsed.up, {experts, inner_width, width});
  check_expert_matrices("down", parsed.down, {experts, width, inner_width});
  check_expert_floats("norm", parsed.norm, {width});
  check_expert_floats("residual", parsed.residual, {rows, width});
  if (parsed.used < 1 || parsed.used > experts) {
    fail("cannot choose ", parsed.used, " of ", experts, " experts");
  }
  return {{parsed.x.shape, DType::kF32}};
}

bool is_expert_weight(const TensorSpecs& operands, const Attributes& /*attributes*/,
                      size_t operand) {
  const TensorSpec& spec = operands[operand];
  return spec.rank() == 3 && spec.stored_encoding().divides_rows(spec.shape);
}

/// i32 [experts + 1]: the first chosen expert from each number on, or else the number of experts.
/// It is a table because IREE fails on a loop that reduces over an iota that is also used outside.
Tensor first_chosen_from(const Tensor& is_chosen) {
  const auto count = static_cast<int>(is_chosen.size(1));
  const Tensor experts = iota(count);
  const Tensor chosen = reduce_min(select(is_chosen, experts, count), {0});
  const Tensor starts = unsqueeze(iota(count + 1), 1);
  return reduce_min(select(less(chosen, starts), count, chosen), {1});
}

Tensor expert_matrix(const Tensor& weight, const Tensor& expert) {
  const Shape shape = {weight.size(1), weight.size(2)};
  if (!weight.spec().is_packed()) {
    return reshape(dynamic_slice(weight, 0, expert, 1), shape);
  }
  const Tensor first_row = expert * static_cast<int>(shape[0]);
  return decode_bytes(weight, picked_row_bytes(weight, first_row + iota(shape[0])), shape);
}

Tensor expert_product(const Tensor& x, const ExpertMatrices<Tensor>& matrices,
                      const Tensor& expert) {
  const Tensor product = is_recording() && has_packed_product(matrices.weight.spec())
                             ? packed_product(x, matrices.weight, expert)
                             : apply_single(kMatmulOp, {x, expert_matrix(matrices.weight, expert)},
                                            {{"transposed", 1}});
  return matrices.scale ? product * dynamic_slice(*matrices.scale, 0, expert, 1) : product;
}

Tensors decompose_expert_step(const Tensors& operands, const Attributes& attributes) {
  const auto parsed = ExpertOperands<Tensor>::parse(operands, attributes);
  const Tensor& shares = parsed.scores;
  const Tensor& first_chosen = operands.end()[-3];
  const Tensor& expert = operands.end()[-2];
  const Tensor gate = silu(expert_product(parsed.x, parsed.gate, expert));
  const Tensor up = expert_product(parsed.x, parsed.up, expert);
  const Tensor output = expert_product(gate * up, parsed.down, expert);
  const Tensor share = dynamic_slice(shares, 1, expert, 1);
  const Tensor part = output * share;
  // Multiplying by zero would let a NaN into the rows that have not chosen this expert.
  const Tensor sum = operands.back() + select(less(share, 0), 0, part);
  return {squeeze(dynamic_slice(first_chosen, 0, expert + 1, 1), 0), sum};
}

TensorSpecs infer_expert_step(const TensorSpecs& operands, const Attributes& /*attributes*/) {
  return {{{}, DType::kI32}, {operands.back().shape, DType::kF32}};
}

/// Repeats the step until no expert is left.
const Op kExpertLoopOp = {
    .name = "expert_loop",
    .infer = infer_expert_step,
    .evaluate =
        [](const Tensors& operands, const Attributes& attributes, const TensorSpecs&) {
          Tensors state = operands;
          const int64_t experts = ExpertOperands<Tensor>::parse(state, attributes).scores.size(1);
          while (state.end()[-2].to_ints()[0] < experts) {
            std::ranges::copy(apply_op(kExpertStepOp, state, attributes), state.end() - 2);
          }
          return Tensors(state.end() - 2, state.end());
        },
    .reads_packed = is_expert_weight,
};

Tensors decompose_experts(const Tensors& operands, const Attributes& attributes) {
  const auto parsed = ExpertOperands<Tensor>::parse(operands, attributes);
  const Tensor x = parsed.norm ? rms_norm(parsed.x, *parsed.norm, parsed.epsilon) : parsed.x;
  const Tensor is_chosen = is_among_largest(parsed.scores, parsed.used);
  const Tensor chosen_scores =
      select(is_chosen, parsed.scores, -std::numeric_limits<double>::infinity());
  const Tensor shares = select(is_chosen, softmax(chosen_scores, -1), kNotChosen);
  auto [state, settings] =
      ExpertOperands<Tensor>{x, shares, parsed.gate, parsed.up, parsed.down, parsed.used}.flatten();
  const Tensor first_chosen = first_chosen_from(is_chosen);
  state.push_back(first_chosen);
  state.push_back(squeeze(slice(first_chosen, 0, 0, 1), 0));
  state.push_back(full(x.shape(), 0));
  const Tensor sum = apply_op(kExpertLoopOp, state, settings)[1];
  return {parsed.residual ? sum + *parsed.residual : sum};
}

}  // namespace

const Op kExpertStepOp = {
    .name = "expert_step",
    .infer = infer_expert_step,
    .decompose = decompose_expert_step,
    .reads_packed = is_expert_weight,
};

const Op kExpertsOp = {
    .name = "experts",
    .infer = infer_experts,
    .decompose = decompose_experts,
    .reads_packed = is_expert_weight,
};

Tensor mix_experts(const ExpertOperands<Tensor>& operands) {
  const auto [inputs, attributes] = operands.flatten();
  return apply_single(kExpertsOp, inputs, attributes);
}

Tensor is_among_largest(const Tensor& x, int64_t count) {
  // Each element counts those that come before it in a stable, descending sort.
  const Tensor own = unsqueeze(x, -1);
  const Tensor other = unsqueeze(x, -2);
  const Tensor places = iota(x.size(-1));
  const Tensor is_earlier = less(places, unsqueeze(places, -1));
  const Tensor wins_tie = equal(other, own) & is_earlier;
  const Tensor comes_before = greater(other, own) | wins_tie;
  return less(reduce_sum(cast(comes_before, DType::kI32), {-1}), static_cast<int>(count));
}

}  // namespace packlane
