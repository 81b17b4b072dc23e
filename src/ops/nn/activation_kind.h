// The activations, for the ops and the kernels alike. This header is freestanding.
#pragma once

#include <cstddef>

namespace packlane {

// NOLINTNEXTLINE(performance-enum-size): a kernel's arguments are whole words.
enum class Activation : size_t {
  kSilu,
  /// The tanh approximation of GELU.
  kGeluTanh,
  kGeluErf,
  kRelu,
  kReluSquared,
  kSigmoid,
  kTanh,
  /// Only for a gate, as in gpt-oss: g * sigmoid(slope * g) * (u + 1), where g is the gate cut at
  /// the limit, and u the other factor cut at plus and minus the limit.
  kClampedSwiglu,
};

inline constexpr float kSwigluSlope = 1.702F;
inline constexpr float kSwigluLimit = 7;

}  // namespace packlane
