// Loops whose body is an op. They become `stablehlo.while`, so a module's size does not depend on
// the number of steps.
#pragma once

#include "packlane/tensor/op.h"

namespace packlane {

/// Runs `body` for as long as an i32 index is below `end`, and gives the carried values.
///
/// The body takes `fixed`, the index and the carried values. It gives the next index and the next
/// carried values.
Tensors loop(const Op& body, const Attributes& attributes, const Tensors& fixed,
             const Tensor& start, const Tensor& end, const Tensors& carried);

/// The operands are the body's, and then the end. The attribute "body" is the body.
extern const Op kLoopOp;

/// Runs `step` on each of the first `count` rows of `sequences`. `count` is an i32 scalar.
///
/// The step takes `fixed`, one row [1, ...] of each sequence, and the carried values. It gives a
/// row of each output, and then the next carried values. So does the scan, with whole outputs,
/// whose later rows are zeros.
Tensors scan(const Op& step, const Attributes& attributes, const Tensors& fixed,
             const Tensors& sequences, const Tensors& carried, const Tensor& count);

}  // namespace packlane
