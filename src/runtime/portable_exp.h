#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>
#include <numbers>

namespace packlane {

/// e^x for x <= 0, to 11 digits. Unlike std::exp it gives the same bits everywhere, since it uses
/// only arithmetic whose rounding IEEE 754 fixes.
constexpr double portable_exp(double x) {
  if (x < -700) {
    return 0;
  }
  // e^x = 2^-halvings * e^rest, where the rest is small enough for a short Taylor series.
  // NOLINTNEXTLINE(bugprone-incorrect-roundings): it is never negative, and need not be nearest.
  const auto halvings = static_cast<int64_t>(-x * std::numbers::log2e + 0.5);
  const double rest = x + static_cast<double>(halvings) * std::numbers::ln2;
  double series = 0;
  for (const double coefficient : {1.0 / 3628800, 1.0 / 362880, 1.0 / 40320, 1.0 / 5040, 1.0 / 720,
                                   1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1.0, 1.0}) {
    series = series * rest + coefficient;
  }
  return series * std::bit_cast<double>((1023 - halvings) << 52);
}

}  // namespace packlane
