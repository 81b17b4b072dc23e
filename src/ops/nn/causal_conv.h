// A convolution of each channel over the latest few tokens.
#pragma once

#include "ops/nn/batch.h"

namespace packlane {

struct CausalConv {
  /// f32 [channels, taps]. The last tap meets the newest token.
  Tensor weight;
  /// f32 [channels]
  std::optional<Tensor> bias = {};
  /// Whether SiLU follows the bias.
  bool has_silu = false;
  /// Both are shaped like x. They multiply the input and the result.
  std::optional<Tensor> input_gate = {};
  std::optional<Tensor> output_gate = {};
};

/// Takes x [rows, channels]. The state [slots * (taps - 1), channels] holds the inputs before the
/// batch, and counts as zeros at position 0. Gives the result and the new state.
Tensors causal_conv(const Tensor& x, const CausalConv& conv, const Tensor& state,
                    const Batch& batch);

/// The operands are named as the arguments and the members above.
extern const Op kCausalConvOp;

}  // namespace packlane
