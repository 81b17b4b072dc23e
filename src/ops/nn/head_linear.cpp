#include "ops/nn/head_linear.h"

#include "ops/packed/packed_product.h"
#include "ops/primitive/loops.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

Tensor matrix_of(const Tensor& stack, const Tensor& index) {
  const Shape shape = {stack.size(1), stack.size(2)};
  if (!stack.spec().is_packed()) {
    return reshape(dynamic_slice(stack, 0, index, 1), shape);
  }
  const Tensor first_row = index * static_cast<int>(shape[0]);
  return decode_bytes(stack, picked_row_bytes(stack, first_row + iota(shape[0])), shape);
}

/// Takes x [heads, rows, in], the weight, an i32 head and the results [heads, rows, out] so far.
const Op kHeadStepOp = {
    .name = "head_step",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      return {{{}, DType::kI32}, {operands[3].shape}};
    },
    .decompose = [](const Tensors& operands, const Attributes&) -> Tensors {
      const Tensor& head = operands[2];
      const Tensor product =
          stacked_product(squeeze(dynamic_slice(operands[0], 0, head, 1), 0), operands[1], head);
      return {head + 1, dynamic_update(operands[3], 0, head, unsqueeze(product, 0))};
    },
    .reads_packed = is_packed_stack,
};

TensorSpecs infer_head_linear(const TensorSpecs& operands, const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const Shape& weight = call["weight"].shape;
  require_dtype(call["weight"], {DType::kF32, DType::kF16, DType::kBF16});
  if (call["x"].rank() != 2 || weight.size() != 3) {
    fail("needs [rows, width] and [heads, out, in]; got ", call["x"].shape, " and ", weight);
  }
  require_floats(call, "x", {call["x"].shape[0], weight[0] * weight[2]});
  return {{{call["x"].shape[0], weight[0] * weight[1]}}};
}

Tensors decompose_head_linear(const Tensors& operands, const Attributes& /*attributes*/) {
  const Tensor& weight = operands[1];
  const int64_t rows = operands[0].size(0);
  const int64_t heads = weight.size(0);
  const Tensor x = transpose(reshape(operands[0], {rows, heads, -1}), {1, 0, 2});
  const Tensor start = full({}, 0, DType::kI32);
  const Tensor end = full({}, static_cast<double>(heads), DType::kI32);
  const Tensor y =
      loop(kHeadStepOp, {}, {x, weight}, start, end, {full({heads, rows, weight.size(1)}, 0)})[0];
  return {reshape(transpose(y, {1, 0, 2}), {rows, -1})};
}

}  // namespace

const Op kHeadLinearOp = {
    .name = "head_linear",
    .infer = infer_head_linear,
    .decompose = decompose_head_linear,
    .reads_packed = is_packed_stack,
    .is_row_wise = rows_of_first,
    .skips_padding = true,
    .is_product = true,
};

Tensor stacked_product(const Tensor& x, const Tensor& stack, const Tensor& index) {
  return is_recording() && has_packed_product(stack.spec())
             ? packed_product(x, stack, index)
             : apply_single(kMatmulOp, {x, matrix_of(stack, index)}, {{"transposed", 1}});
}

bool is_packed_stack(const TensorSpecs& operands, const Attributes& /*attributes*/,
                     size_t operand) {
  const TensorSpec& spec = operands[operand];
  return spec.rank() == 3 && spec.stored_encoding().divides_rows(spec.shape);
}

Tensor head_linear(const Tensor& x, const Tensor& weight) {
  NamedOperands<Tensor> call;
  return apply_op(kHeadLinearOp, call.add("x", x).add("weight", weight))[0];
}

}  // namespace packlane
