// The kernels that keep a recurrent state. ops/nn/causal_conv.h and recurrence.h define their work.
#pragma once

#include "kernels/abi/common.h"

namespace packlane::kernels {

inline constexpr size_t kMaxTaps = 8;
inline constexpr size_t kMaxRecurrentKeySize = 256;
/// The channels of a convolution, and the sizes of a recurrence's heads, are multiples of this.
inline constexpr size_t kChannelStep = 8;

PACKLANE_BEGIN_ARGUMENTS

struct CausalConv {
  static constexpr char kName[] = "causal_conv";
  const float* x;
  const float* weight;
  const float* bias;
  const float* input_gate;
  const float* output_gate;
  float* y;
  float* state;
  size_t channels;
  size_t taps;
  size_t has_silu;
  Sequences batch;
};

/// With `beta` and `norm` it is the delta rule, and with `skip` Mamba-2's scan.
struct Recurrence {
  static constexpr char kName[] = "recurrence";
  /// Their rows are `stride` floats apart.
  const float* queries;
  const float* keys;
  const float* values;
  size_t stride;
  const float* steps;
  const float* step_bias;
  const float* decay_rate;
  const float* gate;
  const float* beta;
  const float* norm;
  const float* skip;
  float* y;
  float* state;
  double epsilon;
  size_t key_heads;
  size_t value_heads;
  size_t key_size;
  size_t value_size;
  size_t tiles_key_heads;
  Sequences batch;
};

PACKLANE_END_ARGUMENTS

}  // namespace packlane::kernels
