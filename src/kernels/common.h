// What all kernels share: how work is divided, and the last step of a product.
#pragma once

#include "kernels/simd/simd.h"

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
constexpr Range share(size_t count, size_t step, size_t group, size_t groups,
                      Shares shares = Shares::kEven) {
  const size_t steps = divide_up(count, step);
  const auto start_of = [&](size_t index) {
    const size_t left = groups - index;
    const size_t start = shares == Shares::kEven ? steps * index / groups
                                                 : steps - steps * left * left / (groups * groups);
    return smaller(start * step, count);
  };
  return {start_of(group), start_of(group + 1)};
}

/// Every format cuts its rows at the same places, so that a workgroup can combine two products.
inline constexpr size_t kPanelRows = 2 * kWideLanes;

/// The result of a product, [tokens, rows], with what is applied on the way there.
struct Output {
  const float* bias;
  const float* other;
  Combine combine;
  float* y;
  size_t rows;
  const float* scale = nullptr;

  /// Finishes the products of one token with the 8 rows from `row`, some of which may be padding.
  PACKLANE_INLINE void write(size_t token, size_t row, Floats products) const {
    const size_t at = token * rows + row;
    if (row + kLanes <= rows) {
      store(y + at,
            finish(products, row, at, [](const float* from) { return load<Floats>(from); }));
      return;
    }
    products =
        finish(products, row, at, [&](const float* from) { return load_first(from, rows - row); });
    for (size_t lane = 0; row + lane < rows; ++lane) {
      y[at + lane] = products[lane];
    }
  }

  /// The same for a whole panel.
  PACKLANE_INLINE void write_panel(size_t token, size_t row, const WideFloats* products) const {
    if (row + kPanelRows > rows) {
      for (size_t i = 0; row + i < rows; i += kLanes) {
        write(token, row + i, load<Floats>(reinterpret_cast<const float*>(products) + i));
      }
      return;
    }
    PACKLANE_UNROLL
    for (size_t i = 0; i < kPanelRows; i += kWideLanes) {
      const size_t at = token * rows + row + i;
      store(y + at, finish(products[i / kWideLanes], row + i, at,
                           [](const float* from) { return load<WideFloats>(from); }));
    }
  }

 private:
  template <class Vector, class Load>
  PACKLANE_INLINE Vector finish(Vector products, size_t row, size_t at, const Load& read) const {
    if (scale != nullptr) {
      products *= *scale;
    }
    if (bias != nullptr) {
      products += read(bias + row);
    }
    if (combine == Combine::kAdd) {
      products += read(other + at);
    } else if (combine != Combine::kNone) {
      const bool is_gate = combine != Combine::kGelu;
      const Vector activated = activate(is_gate ? read(other + at) : products);
      products = is_gate ? products * activated : activated;
    }
    return products;
  }

  /// Both are x times a logistic function: of x for SiLU, and of a cubic in x for GELU.
  template <class Vector>
  PACKLANE_INLINE Vector activate(Vector x) const {
    constexpr float kGeluSlope = 1.59576912F;
    Vector exponent = x * -kLog2OfE;
    if (combine != Combine::kSiluGate) {
      exponent *= x * x * (0.044715F * kGeluSlope) + kGeluSlope;
    }
    return x / (1.0F + power_of_two(minimum(splat<Vector>(126), exponent)));
  }
};

/// A row seen through an optional RMS norm, or with a bias through a layer norm.
class InputRow {
 public:
  InputRow(const float* x, const float* norm, float epsilon, size_t columns,
           const float* bias = nullptr)
      : x_(x), norm_(norm), bias_(bias) {
    if (norm == nullptr) {
      return;
    }
    if (bias != nullptr) {
      mean_ = mean_of(columns,
                      [](Floats values, Floats /*ones*/, Floats sums) { return sums + values; });
    }
    const float variance = mean_of(columns, [this](Floats values, Floats ones, Floats sums) {
      const Floats centred = values - ones * mean_;
      return multiply_add(centred, centred, sums);
    });
    factor_ = 1.0F / square_root(variance + epsilon);
  }

  [[nodiscard]] PACKLANE_INLINE Floats vector_at(size_t column) const {
    return read<Floats>(column);
  }

  [[nodiscard]] PACKLANE_INLINE float at(size_t column) const { return read<float>(column); }

 private:
  template <class Values>
  [[nodiscard]] PACKLANE_INLINE Values read(size_t column) const {
    const auto values = load<Values>(x_ + column);
    if (norm_ == nullptr) {
      return values;
    }
    const Values scaled = (values - mean_) * factor_ * load<Values>(norm_ + column);
    return bias_ == nullptr ? scaled : scaled + load<Values>(bias_ + column);
  }

  /// `add` takes values, ones, and the sums so far. Beyond the row's end, the first two are zero.
  template <class Add>
  [[nodiscard]] PACKLANE_INLINE float mean_of(size_t columns, const Add& add) const {
    constexpr float kOnes[kLanes] = {1, 1, 1, 1, 1, 1, 1, 1};
    // Four chains hide the latency of the sum.
    Floats sums[4] = {};
    size_t column = 0;
    for (; column + 4 * kLanes <= columns; column += 4 * kLanes) {
      PACKLANE_UNROLL
      for (size_t i = 0; i < 4; ++i) {
        sums[i] = add(load<Floats>(x_ + column + i * kLanes), splat(1), sums[i]);
      }
    }
    for (; column < columns; column += kLanes) {
      const size_t left = columns - column;
      sums[0] = add(load_first(x_ + column, left), load_first(kOnes, left), sums[0]);
    }
    return sum_of_lanes((sums[0] + sums[1]) + (sums[2] + sums[3])) / static_cast<float>(columns);
  }

  const float* x_;
  const float* norm_;
  const float* bias_;
  float mean_ = 0;
  float factor_ = 1.0F;
};

}  // namespace packlane::kernels
