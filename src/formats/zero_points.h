// Weights that another tool has quantized to integers with f32 scales and zero points, as in ONNX.
#pragma once

#include <span>

#include "packlane/tensor/format.h"

namespace packlane::formats {

Format zero_point_format(const std::string& name, int bits);

/// The weight scale * (code - zero point), with exactly these values. The codes have 4 or 8 bits,
/// and each 32 of a row have a scale and a zero point. It is Q4_0 or Q8_0 if that can hold it, and
/// otherwise Q4_Z or Q8_Z.
Tensor pack_integers(const Shape& shape, int bits, std::span<const uint8_t> codes,
                     std::span<const float> scales, std::span<const uint8_t> zero_points);

}  // namespace packlane::formats
