// A weight as typed tensors, and the ops that read one. docs/stablehlo.md describes the form.
#pragma once

#include "tensor/named_operands.h"

namespace packlane {

/// Signed 4-bit integers, two in a byte with the first in the low half. In a module they are `i4`.
TensorEncoding nibble_encoding();

/// The roles "codes" and "scales", and perhaps "zero_points" and "offsets". One zero point for all
/// codes is the attribute "zero_point". Nothing if the weight cannot take this form without loss.
std::optional<NamedOperands<Tensor>> as_typed_tensors(const TensorData& weight);

/// The attributes of `kUniformDequantizeOp`, if a `!quant.uniform` type is exact for these tensors.
std::optional<Attributes> uniform_type_of(const NamedOperands<Tensor>& weight);

/// The values in the narrower of f16 and f32 that holds all of them exactly.
Tensor narrowest_floats(const Tensor& values);

/// Each takes those tensors. The first gives the weight's values in the attribute "shape". The
/// others also take "x" or "ids", and are `matmul` with its transpose, `gather` and
/// `filter_product`.
extern const Op kDequantizeOp;
extern const Op kQuantizedMatmulOp;
extern const Op kQuantizedGatherOp;
extern const Op kQuantizedConvolutionOp;

/// From i8 codes to floats. "scale_bits" holds the bits of one f32 for the tensor, or of one for
/// each column. "zero_points", if present, has as many integers.
extern const Op kUniformDequantizeOp;

}  // namespace packlane
