// The layers of ordinary networks, on f32. Weights may be packed or 16-bit.
#pragma once

#include <array>
#include <optional>

#include "packlane/tensor/format.h"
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

/// softmax(queries * transpose(keys) * scale + bias) * values, for each head. The first three are
/// [batch, heads, rows, size]. The bias, such as a mask, broadcasts to [batch, heads, queries,
/// keys].
Tensor dot_product_attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                             double scale, const std::optional<Tensor>& bias = {});

/// Each pair is {height, width}. Padding is added on both sides.
struct Window {
  std::array<int64_t, 2> stride = {1, 1};
  std::array<int64_t, 2> padding = {0, 0};
  std::array<int64_t, 2> dilation = {1, 1};
};

/// x [batch, channels, height, width] with a weight [out, channels / groups, height, width].
Tensor conv2d(const Tensor& x, const Tensor& weight, const Window& window = {}, int64_t groups = 1);
/// x [batch, channels, length] with a weight [out, channels / groups, size]. Of the window's pairs,
/// the second numbers count.
Tensor conv1d(const Tensor& x, const Tensor& weight, const Window& window = {}, int64_t groups = 1);

/// The weight of a convolution as a matrix, which can be packed and goes to the tuned kernels.
struct Filters {
  /// [out, columns], or with several groups [groups, out / groups, columns]. A row holds one place
  /// of the window after another, each with its channels, and then zeros that fill the last block.
  Tensor matrix;
  /// That of the weight: [out, channels / groups, height, width] or [out, channels / groups, size].
  Shape shape;

  [[nodiscard]] Filters named(const std::string& identity) const {
    return {matrix.named(identity), shape};
  }
};

/// Rows that are not whole blocks get the format's fallback, or are filled up to blocks of 32.
Filters quantize_filters(const Tensor& weight, const Format& format, int64_t groups = 1);

Tensor conv2d(const Tensor& x, const Filters& filters, const Window& window = {});
Tensor conv1d(const Tensor& x, const Filters& filters, const Window& window = {});

Tensor max_pool2d(const Tensor& x, std::array<int64_t, 2> size, const Window& window);
/// Padding counts as zeros in the average.
Tensor average_pool2d(const Tensor& x, std::array<int64_t, 2> size, const Window& window);

}  // namespace packlane
