// Takes a packed weight apart into integer codes and the factors that groups of them share. The
// form is read off the format's decoder, so no format states it.
#pragma once

#include <optional>

#include "packlane/tensor/tensor.h"

namespace packlane {

/// value = (code - zero point) * scale + offset, with the bits that the decoder gives.
struct Factors {
  /// i16 [rows, columns]
  Tensor codes;
  /// f32 [rows, groups of a row] each.
  Tensor scales;
  std::optional<Tensor> zero_points;
  std::optional<Tensor> offsets;
};

/// Nothing if the values do not have that form. All axes but the last count as rows.
std::optional<Factors> factors_of(const TensorData& weight);

}  // namespace packlane
