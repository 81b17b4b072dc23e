// TurboQuant (Zandieh et al., arXiv 2504.19874). A block is one vector of d values, rotated:
//
//   Polar:     f16 norm; d codes of b bits.       y = norm / sqrt(d) * level[code]
//   PolarQjl:  f16 norm; f16 norm of the residual; d codes of b - 1 bits; d sign bits.
//              y = the same + residual norm * sqrt(pi / (2 d + 1)) * rotate_back(signs)
//
// Codes and signs are each a stream of bits, lowest first, with zeros up to a multiple of 4 bytes.
// Being a family with parameters, these formats are made on demand and are not in the registry.
#pragma once

#include "packlane/tensor/format.h"

namespace packlane::turbo_quant {

enum class Fit : uint8_t {
  /// The nearest levels and the true norm.
  kPaper,
  /// For Polar: the best of several roundings, with the norm that makes <x, decoded> = <x, x>.
  kSearch,
};

bool is_turbo_quant(const TensorEncoding& encoding);
bool has_residual(const TensorEncoding& encoding);

/// It lives as long as the process.
const Format& format_for(const TensorEncoding& encoding);

/// The codec without the vector's rotation, which attention applies to the queries instead.
Tensor encode_rotated(const Tensor& vectors, const TensorEncoding& encoding, Fit fit);
Tensor decode_rotated(const Blocks& blocks);

/// `decode_rotated` in two steps. The first works on each code by itself, and for PolarQjl gives
/// the scaled signs after the levels. The second is linear, and leaves the vectors of other
/// encodings alone.
Tensor decode_parts(const Blocks& blocks);
Tensor join_parts(const Tensor& parts, const TensorEncoding& encoding);
/// Its product with the parts of a vector equals that of the queries with the vector.
Tensor query_for_parts(const Tensor& queries, const TensorEncoding& encoding);

}  // namespace packlane::turbo_quant
