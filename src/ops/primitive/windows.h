#pragma once

#include "packlane/tensor/layers.h"
#include "packlane/tensor/op.h"

namespace packlane {

/// The attributes "size", "stride", "padding" and "dilation".
Attributes window_attributes(const Window& window, std::array<int64_t, 2> size);

/// It also has the attribute "groups".
extern const Op kConvolutionOp;

}  // namespace packlane
