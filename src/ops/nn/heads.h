// Ops on rows that are made of heads, [rows, heads * head_size].
#pragma once

#include <vector>

#include "packlane/tensor/op.h"

namespace packlane {

/// Cuts the last axis into parts of these widths. With several heads it cuts each head, and a part
/// has its pieces of all heads side by side.
Tensors split(const Tensor& x, const std::vector<int64_t>& widths, int64_t heads = 1);

/// The reverse, for parts [rows, heads * width].
Tensor join_heads(const Tensors& parts, int64_t heads);

/// The RMS norm of each head, with a weight [head_size] or [heads, head_size].
Tensor head_norm(const Tensor& x, const Tensor& weight, double epsilon);

/// f32 [rows, pairs] each. Only the first 2 * pairs elements of a head rotate.
struct RotaryAngles {
  Tensor cosines;
  Tensor sines;
  /// Whether element i rotates with i + pairs, and not with its neighbour.
  bool pairs_halves = false;
};

/// The rotary embedding of each head.
Tensor rotary(const Tensor& x, const RotaryAngles& angles, int64_t head_size);

extern const Op kSplitOp;
extern const Op kHeadNormOp;
extern const Op kRotaryOp;

}  // namespace packlane
