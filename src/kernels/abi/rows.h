// The kernels of small ops that work row by row.
#pragma once

#include "kernels/abi/matmul.h"

namespace packlane::kernels {

/// HeadLinear prepares this many tokens of a head at a time.
inline constexpr size_t kHeadLinearTokens = 16;

PACKLANE_BEGIN_ARGUMENTS

/// Copies `width` floats from each of `rows` rows of x, which are `stride` floats apart.
struct CopyColumns {
  static constexpr char kName[] = "copy_columns";
  const float* x;
  size_t stride;
  size_t width;
  size_t rows;
  float* y;
};

/// The RMS norm of each of `rows` rows. Row r takes row r modulo `norms` of the weight.
struct HeadNorm {
  static constexpr char kName[] = "head_norm";
  NormedRows input;
  size_t rows;
  size_t norms;
  float* y;
};

/// As in ops/nn/scale_rows.h. The factors of two rows are `factor_stride` floats apart.
struct ScaleRows {
  static constexpr char kName[] = "scale_rows";
  const float* x;
  size_t width;
  const float* factors;
  size_t factor_count;
  size_t factor_stride;
  size_t activates;
  Activation activation;
  float* y;
  Tokens tokens;
};

/// As in ops/nn/head_linear.h, for matrices of whole tiles. `format` is what DescribeFormat wrote,
/// and `activations` is room for kHeadLinearTokens prepared rows.
struct HeadLinear {
  static constexpr char kName[] = "head_linear";
  const float* x;
  const void* format;
  const uint8_t* weight;
  size_t matrix_bytes;
  size_t heads;
  size_t rows;
  size_t columns;
  void* activations;
  float* y;
  Tokens tokens;
};

PACKLANE_END_ARGUMENTS

}  // namespace packlane::kernels
