// The ops that passes and converters have to recognise. The others are private to their files.
#pragma once

#include "packlane/tensor/op.h"

namespace packlane {

extern const Op kAddOp;
extern const Op kMultiplyOp;
extern const Op kSiluOp;
extern const Op kGeluTanhOp;
extern const Op kRmsNormOp;
extern const Op kLayerNormOp;
extern const Op kCastOp;
extern const Op kTransposeOp;
extern const Op kReshapeOp;
/// With the flag "transposed", the right operand is [..., n, k].
extern const Op kMatmulOp;
extern const Op kGatherOp;
extern const Op kDecodeOp;
extern const Op kSplitOp;
extern const Op kHeadNormOp;
extern const Op kRotaryOp;
extern const Op kAttentionOp;
/// The operands are a key cache, a value cache and the places of `copy_slot`.
extern const Op kCopySlotOp;
extern const Op kValidRowsOp;
extern const Op kLinearOp;
extern const Op kGatedLinearOp;
extern const Op kExpertsOp;

}  // namespace packlane
