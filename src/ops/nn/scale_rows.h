// Gates and scales that multiply rows.
#pragma once

#include "ops/nn/activation_kind.h"
#include "tensor/named_operands.h"

namespace packlane {

struct RowFactors {
  /// f32 [rows, n], or [1, n] for factors that all rows share.
  Tensor values;
  /// Applied to each factor first.
  std::optional<Activation> activation = {};
  /// The columns that are used. A count of 0 means all.
  int64_t first = 0;
  int64_t count = 0;
};

/// Cuts each row of x [rows, width] into as many equal parts as there are factors, and multiplies
/// each part by its factor.
Tensor scale_rows(const Tensor& x, const RowFactors& factors);

/// The operands are "x" and "factors".
extern const Op kScaleRowsOp;

}  // namespace packlane
