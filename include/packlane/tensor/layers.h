// The layers of ordinary networks, on f32. Weights may be packed or 16-bit.
#pragma once

#include <array>
#include <optional>

#include "packlane/tensor/ops.h"

namespace packlane {

Tensor relu(const Tensor& x);
Tensor leaky_relu(const Tensor& x, double slope = 0.01);
Tensor silu(const Tensor& x);
Tensor gelu(const Tensor& x);
/// The tanh approximation of GELU.
Tensor gelu_tanh(const Tensor& x);
Tensor softmax(const Tensor& x, int64_t axis = -1);
Tensor log_softmax(const Tensor& x, int64_t axis = -1);

/// Both normalise the last axis.
Tensor rms_norm(const Tensor& x, const Tensor& weight, double epsilon);
Tensor layer_norm(const Tensor& x, const Tensor& weight, const Tensor& bias, double epsilon);

/// x [..., in] with a weight [out, in].
Tensor linear(const Tensor& x, const Tensor& weight, const std::optional<Tensor>& bias = {});

/// Each pair is {height, width}. Padding is added on both sides.
struct Window {
  std::array<int64_t, 2> stride = {1, 1};
  std::array<int64_t, 2> padding = {0, 0};
  std::array<int64_t, 2> dilation = {1, 1};
};

/// x [batch, channels, height, width] with a weight [out, channels / groups, height, width].
Tensor conv2d(const Tensor& x, const Tensor& weight, const Window& window = {}, int64_t groups = 1);
Tensor max_pool2d(const Tensor& x, std::array<int64_t, 2> size, const Window& window);
/// Padding counts as zeros in the average.
Tensor average_pool2d(const Tensor& x, std::array<int64_t, 2> size, const Window& window);

}  // namespace packlane
