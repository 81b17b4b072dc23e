// A convolution as a product of the input's patches with a matrix of filters.
#pragma once

#include "ops/primitive/windows.h"

namespace packlane {

/// It takes x and a `Filters::matrix`, and has the attributes of `kConvolutionOp`. With the flag
/// "channels_first", a row holds one channel after another, as the plain weight does.
extern const Op kFilterProductOp;

/// The plain weight [out, channels / groups, height, width], from the values of that op's matrix.
Tensor filters_as_weight(const Tensor& matrix, const Tensor& x, const Attributes& attributes);

}  // namespace packlane
