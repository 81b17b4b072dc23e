// Kernels for ops that have none of their own, written from their decompositions.
#pragma once

#include "backends/gpu/language/tensor_code.h"
#include "packlane/passes/backend.h"

namespace packlane::gpu {

/// A thread computes one word of each result.
SsaValues emit_by_elements(ConversionContext& context, std::string_view name,
                           const TensorFunction& function, const SsaValues& operands);

struct RowOperand {
  SsaValue value;
  /// If not, every row gets all of it.
  bool has_rows;
};

/// A workgroup computes one row of each result. `function` gets one row of the operands that have
/// rows, which is their first axis cut to 1, and gives one row.
SsaValues emit_by_rows(ConversionContext& context, std::string_view name, int64_t rows,
                       const TensorFunction& function, const std::vector<RowOperand>& operands);

/// The operands of a call, of which those that the op takes row by row have rows.
std::vector<RowOperand> row_operands(const Node& node, const SsaValues& operands);

/// `Backend::fallback`.
const Kernel* general_kernel(const Node& node, const TensorSpecs& operands);

}  // namespace packlane::gpu
