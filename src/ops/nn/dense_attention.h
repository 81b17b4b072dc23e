#pragma once

#include "packlane/tensor/op.h"

namespace packlane {

/// Attention without a cache. Its queries, keys, values and result are [batch, rows, heads, size],
/// as projections give them. An optional fourth operand of rank 4 is added to the scores.
extern const Op kDenseAttentionOp;

}  // namespace packlane
