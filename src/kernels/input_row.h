#pragma once

#include "kernels/abi/matmul.h"
#include "kernels/common.h"

namespace packlane::kernels {

/// A row seen through an optional RMS norm, or with a bias through a layer norm.
class InputRow {
 public:
  /// The row that starts `offset` floats into x.
  InputRow(const NormedRows& rows, size_t offset)
      : InputRow(rows.x + offset, rows.norm, static_cast<float>(rows.epsilon), rows.columns,
                 rows.norm_bias) {}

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
