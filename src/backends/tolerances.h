// How far the kernels of any back end may be from exact arithmetic.
#pragma once

namespace packlane {

/// Rounding activations to 8 bits costs about 0.01, and more next to an outlier.
inline constexpr double kRoundedActivationsTolerance = 0.1;

}  // namespace packlane
