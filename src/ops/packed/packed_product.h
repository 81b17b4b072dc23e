// The product with a packed weight, in the form that stock compilers fuse into one loop over the
// weight's bytes: slices and broadcasts of them, element-wise ops, and then a sum.
#pragma once

#include <optional>

#include "packlane/tensor/op.h"

namespace packlane {

/// Whether a matrix, or each of a stack of them, can be multiplied without being decoded first.
bool has_packed_product(const TensorSpec& weight);

/// x [..., in] times the transpose of a weight [out, in], or of the matrix of a stack
/// [count, out, in] that the i32 scalar `matrix` picks.
Tensor packed_product(const Tensor& x, const Tensor& weight,
                      const std::optional<Tensor>& matrix = std::nullopt);

/// `Op::scratch_bytes` for an op that multiplies its first operand by each of its matrices.
int64_t portable_product_bytes(const TensorSpecs& operands, const Attributes& attributes);

/// x itself, which a compiler must store as it is shaped, and not fuse into its readers.
Tensor materialized(const Tensor& x);

}  // namespace packlane
