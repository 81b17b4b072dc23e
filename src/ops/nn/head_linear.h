// Products with one matrix of a stack.
#pragma once

#include "tensor/named_operands.h"

namespace packlane {

/// x [rows, in] times the transpose of the matrix of `stack` [count, out, in] that an i32 scalar
/// picks. No other matrix is read.
Tensor stacked_product(const Tensor& x, const Tensor& stack, const Tensor& index);

/// `Op::reads_packed` for an op whose operands of three axes are such stacks.
bool is_packed_stack(const TensorSpecs& operands, const Attributes& attributes, size_t operand);

/// Multiplies each head of x [rows, heads * in] by its own matrix of `weight` [heads, out, in].
Tensor head_linear(const Tensor& x, const Tensor& weight);

/// The operands are "x" and "weight".
extern const Op kHeadLinearOp;

}  // namespace packlane
