// The ops behind the public functions that passes and back ends have to recognise. The others are
// private to their files.
#pragma once

#include "packlane/tensor/op.h"

namespace packlane {

extern const Op kAddOp;
extern const Op kMultiplyOp;
extern const Op kRmsNormOp;
extern const Op kLayerNormOp;
extern const Op kCastOp;
extern const Op kTransposeOp;
extern const Op kReshapeOp;
/// With the flag "transposed", the right operand is [..., n, k].
extern const Op kMatmulOp;
/// The same for f32 only. It is one StableHLO op, and no composite.
extern const Op kDotOp;
extern const Op kGatherOp;
/// A gather that only copies.
extern const Op kTakeOp;
extern const Op kDecodeOp;

}  // namespace packlane
