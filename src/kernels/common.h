// What all kernels share: how work is divided, and the last step of a product.
#pragma once

#include "kernels/simd.h"

namespace packlane::kernels {

constexpr size_t smaller(size_t a, size_t b) {
  return a < b ? a : b;
}

constexpr size_t divide_up(size_t value, size_t divisor) {
  return (value + divisor - 1) / divisor;
}

/// A number from a tensor, forced into [0, limit].
constexpr size_t clamped(int32_t value, size_t limit) {
  return value < 0 ? 0 : smaller(static_cast<size_t>(value), limit);
}

constexpr size_t valid_rows(const int32_t* span, size_t tokens) {
  return span == nullptr ? tokens : clamped(span[1], tokens);
}

struct Range {
  size_t first;
  size_t last;
};

/// One workgroup's part of `count` items, cut at multiples of `step`.
constexpr Range share(size_t count, size_t step, size_t group, size_t groups) {
  const size_t steps = divide_up(count, step);
  return {smaller(steps * group / groups * step, count),
          smaller(steps * (group + 1) / groups * step, count)};
}

/// Every format cuts its rows at the same places, so that a workgroup can combine two products.
inline constexpr size_t kPanelRows = 2 * kTileRows;

/// e^x to about 1e-7, exactly 1 at 0, and exactly 0 below -87.
PACKLANE_INLINE Floats exponential(Floats x) {
  const Ints is_tiny = x < -87.0F;
  x = minimum(splat(88.0F), maximum(splat(-87.0F), x));
  const Ints exponent = round_to_ints(x * 1.44269504F);
  // ln 2 in two parts, the first of which multiplies without rounding.
  Floats rest = multiply_add(to_floats(exponent), splat(-0.693359375F), x);
  rest = multiply_add(to_floats(exponent), splat(2.12194440e-4F), rest);
  constexpr float kTaylor[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
  Floats series = splat(1.0F / 720);
  PACKLANE_UNROLL
  for (const float coefficient : kTaylor) {
    series = multiply_add(series, rest, splat(coefficient));
  }
  const Floats result = series * bits_as<Floats>((exponent + 127) << 23);
  return bits_as<Floats>(bits_as<Ints>(result) & ~is_tiny);
}

/// The result of a product, [tokens, rows], with what is applied on the way there.
struct Output {
  const float* bias;
  const float* other;
  Combine combine;
  float* y;
  size_t rows;

  /// Finishes the products of one token with the 8 rows from `row`, some of which may be padding.
  PACKLANE_INLINE void write(size_t token, size_t row, Floats products) const {
    const size_t count = smaller(kLanes, rows - row);
    const size_t at = token * rows + row;
    if (bias != nullptr) {
      products += load_first(bias + row, count);
    }
    if (combine == Combine::kAdd) {
      products += load_first(other + at, count);
    } else if (combine == Combine::kSiluGate) {
      const Floats gate = load_first(other + at, count);
      products *= gate / (1.0F + exponential(-gate));
    }
    if (count == kLanes) {
      store(y + at, products);
      return;
    }
    for (size_t lane = 0; lane < count; ++lane) {
      y[at + lane] = products[lane];
    }
  }
};

/// One row of the input of a product, seen through an optional RMS norm.
class InputRow {
 public:
  InputRow(const float* x, const float* norm, float epsilon, size_t columns) : x_(x), norm_(norm) {
    if (norm == nullptr) {
      return;
    }
    Floats squares[2] = {};
    for (size_t column = 0; column < columns; column += kLanes) {
      const Floats values = load_first(x + column, columns - column);
      const Floats total = multiply_add(values, values, squares[0]);
      squares[0] = squares[1];  // Two chains in turn hide the latency of the sum.
      squares[1] = total;
    }
    const float mean = sum_of_lanes(squares[0] + squares[1]) / static_cast<float>(columns);
    factor_ = 1.0F / square_root(mean + epsilon);
  }

  [[nodiscard]] PACKLANE_INLINE Floats vector_at(size_t column) const {
    const auto values = load<Floats>(x_ + column);
    return norm_ == nullptr ? values : values * factor_ * load<Floats>(norm_ + column);
  }

  [[nodiscard]] float at(size_t column) const {
    return norm_ == nullptr ? x_[column] : x_[column] * factor_ * norm_[column];
  }

 private:
  const float* x_;
  const float* norm_;
  float factor_ = 1.0F;
};

}  // namespace packlane::kernels
