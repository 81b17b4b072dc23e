#pragma once

#include "kernels/abi/common.h"

namespace packlane::kernels {

inline constexpr size_t kMaxDenseHeadSize = 128;
/// A value's size is a multiple of this.
inline constexpr size_t kDenseValueStep = 4;

PACKLANE_BEGIN_ARGUMENTS

/// As in ops/nn/dense_attention.h.
struct DenseAttention {
  static constexpr char kName[] = "dense_attention";
  const float* queries;
  const float* keys;
  const float* values;
  /// It may be null.
  const float* bias;
  /// Along the batch, the heads, the queries and the keys. It is 0 where the bias is broadcast.
  size_t bias_strides[4];
  size_t batch;
  size_t heads;
  size_t query_count;
  size_t key_count;
  size_t key_size;
  size_t value_size;
  double scale;
  float* y;
};

PACKLANE_END_ARGUMENTS

}  // namespace packlane::kernels
