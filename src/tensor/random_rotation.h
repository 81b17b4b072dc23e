// TurboQuant's seeded rotations, which make the coordinates of any vector nearly normal.
#pragma once

#include "encoding/turbo_quant_constants.h"
#include "packlane/tensor/tensor.h"

namespace packlane::turbo_quant {

/// Rotates the last axis of x, whose size is a multiple of 8.
Tensor rotate(const Tensor& x, Rotation rotation = Rotation::kVector);
Tensor rotate_back(const Tensor& x, Rotation rotation = Rotation::kVector);

}  // namespace packlane::turbo_quant
