// TurboQuant's rotations, as rounds of sign flips and fast Walsh-Hadamard transforms.
#pragma once

#include "encoding/turbo_quant_constants.h"
#include "kernels/simd/simd.h"

namespace packlane::kernels {

class RandomRotation {
 public:
  RandomRotation(turbo_quant::Rotation rotation, size_t size)
      : signs_(kSigns.of[static_cast<size_t>(rotation)]),
        size_(size),
        group_(turbo_quant::hadamard_size(size)),
        gain_(1.0F / square_root(static_cast<float>(group_))) {}

  __attribute__((noinline)) void apply(float* x) const {
    for (size_t round = 0; round < turbo_quant::kRounds; ++round) {
      flip_and_scale(x, round);
      transform_groups(x);
      transpose(x, size_ / group_, group_);
    }
  }

  __attribute__((noinline)) void undo(float* x) const {
    for (size_t round = turbo_quant::kRounds; round-- > 0;) {
      transpose(x, group_, size_ / group_);
      transform_groups(x);
      flip_and_scale(x, round);
    }
  }

 private:
  struct Signs {
    float of[2][turbo_quant::kRounds][kMaxHeadSize];
  };

  static constexpr Signs kSigns = [] {
    Signs signs = {};
    for (size_t stream = 0; stream < 2; ++stream) {
      const auto rotation = static_cast<turbo_quant::Rotation>(stream);
      for (size_t round = 0; round < turbo_quant::kRounds; ++round) {
        for (size_t i = 0; i < kMaxHeadSize; ++i) {
          signs.of[stream][round][i] = turbo_quant::flips_sign(rotation, round, i) ? -1 : 1;
        }
      }
    }
    return signs;
  }();

  PACKLANE_INLINE void flip_and_scale(float* x, size_t round) const {
    for (size_t i = 0; i < size_; i += kLanes) {
      store(x + i, load<Floats>(x + i) * (load<Floats>(signs_[round] + i) * gain_));
    }
  }

  PACKLANE_INLINE static Floats transform_lanes(Floats x) {
    x = multiply_add(x, Floats{1, -1, 1, -1, 1, -1, 1, -1},
                     Floats{x[1], x[0], x[3], x[2], x[5], x[4], x[7], x[6]});
    x = multiply_add(x, Floats{1, 1, -1, -1, 1, 1, -1, -1},
                     Floats{x[2], x[3], x[0], x[1], x[6], x[7], x[4], x[5]});
    return multiply_add(x, Floats{1, 1, 1, 1, -1, -1, -1, -1},
                        Floats{x[4], x[5], x[6], x[7], x[0], x[1], x[2], x[3]});
  }

  /// The first stages, on runs of vectors that fit the registers. Gives the length of a run.
  template <size_t kVectors>
  PACKLANE_INLINE size_t transform_runs(float* x) const {
    for (float* run = x; run < x + size_; run += kVectors * kLanes) {
      Floats vectors[kVectors];
      PACKLANE_UNROLL
      for (size_t i = 0; i < kVectors; ++i) {
        vectors[i] = transform_lanes(load<Floats>(run + i * kLanes));
      }
      PACKLANE_UNROLL
      for (size_t distance = 1; distance < kVectors; distance *= 2) {
        PACKLANE_UNROLL
        for (size_t pair = 0; pair < kVectors / 2; ++pair) {
          const size_t first = 2 * pair - pair % distance;
          const Floats high = vectors[first + distance];
          vectors[first + distance] = vectors[first] - high;
          vectors[first] += high;
        }
      }
      PACKLANE_UNROLL
      for (size_t i = 0; i < kVectors; ++i) {
        store(run + i * kLanes, vectors[i]);
      }
    }
    return kVectors * kLanes;
  }

  PACKLANE_INLINE void transform_groups(float* x) const {
    const size_t done = group_ >= 8 * kLanes ? transform_runs<8>(x) : transform_runs<1>(x);
    for (size_t distance = done; distance < group_; distance *= 2) {
      for (size_t pair = 0; pair < size_ / 2; pair += kLanes) {
        float* first = x + 2 * pair - (pair & (distance - 1));
        const auto low = load<Floats>(first);
        const auto high = load<Floats>(first + distance);
        store(first, low + high);
        store(first + distance, low - high);
      }
    }
  }

  PACKLANE_INLINE static void transpose(float* x, size_t rows, size_t columns) {
    if (rows == 1 || columns == 1) {
      return;
    }
    float turned[kMaxHeadSize];
    for (size_t row = 0; row < rows; ++row) {
      for (size_t column = 0; column < columns; ++column) {
        turned[column * rows + row] = x[row * columns + column];
      }
    }
    for (size_t i = 0; i < rows * columns; i += kLanes) {
      store(x + i, load<Floats>(turned + i));
    }
  }

  const float (*signs_)[kMaxHeadSize];
  size_t size_;
  size_t group_;
  float gain_;
};

}  // namespace packlane::kernels
