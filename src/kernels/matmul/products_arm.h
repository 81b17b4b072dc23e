// Integer dot products on NEON. kernels/matmul/products.h says what a form is.
#pragma once

#include "kernels/matmul/activations.h"

namespace packlane::kernels {

/// All the instructions take signed bytes. Codes that are too large for that must be centred.
template <class Group, bool kCentre>
struct SignedSteps : ByteSteps {
  static constexpr bool kCentred = kCentre || Group::kLargest > INT8_MAX;
  static_assert(Group::kLargest - (kCentred ? Group::kZero : 0) <= INT8_MAX);

  PACKLANE_INLINE static Words weights_for(const Words* codes, size_t step) {
    if constexpr (!kCentred) {
      return codes[step];
    } else if constexpr (Group::kZero == 128) {
      // In this spelling it cancels against the unpack step of Q8_0.
      return codes[step] ^ 0x80808080U;
    } else {
      return bits_as<Words>(bits_as<Bytes>(codes[step]) - Group::kZero);
    }
  }

  /// The activations of the four steps that `step` is among.
  PACKLANE_INLINE static int8x16_t four_steps(const Activations& x, size_t step) {
    return load<int8x16_t>(activations_for(x, step / 4 * 4));
  }
};

#ifdef __ARM_FEATURE_DOTPROD

/// `sdot` adds to each lane the products of its four bytes with one lane of the activations.
template <class Group, bool kCentre>
struct DotForm : SignedSteps<Group, kCentre> {
  template <size_t kSteps, size_t kTokens, size_t kVectors, class Weights>
  PACKLANE_INLINE static void add_dots(const Weights& weights, const ByteActivations* x,
                                       size_t first_step, Ints (&dots)[kTokens * kVectors]) {
    PACKLANE_UNROLL
    for (size_t i = 0; i < kSteps * kVectors; ++i) {
      const size_t step = first_step + i / kVectors;
      const auto rows = bits_as<SignedBytes>(weights.codes(i % kVectors, step));
      PACKLANE_UNROLL
      for (size_t token = 0; token < kTokens; ++token) {
        const int8x16_t codes = DotForm::four_steps(x[token], step);
        Ints& sum = dots[token * kVectors + i % kVectors];
        sum = {dot(sum.low, rows.low, codes, step % 4), dot(sum.high, rows.high, codes, step % 4)};
      }
    }
  }

 private:
  /// The intrinsic takes only a literal lane.
  PACKLANE_INLINE static int32x4_t dot(int32x4_t sum, int8x16_t rows, int8x16_t x, size_t lane) {
    switch (lane) {
      case 0:
        return vdotq_laneq_s32(sum, rows, x, 0);
      case 1:
        return vdotq_laneq_s32(sum, rows, x, 1);
      case 2:
        return vdotq_laneq_s32(sum, rows, x, 2);
      default:
        return vdotq_laneq_s32(sum, rows, x, 3);
    }
  }
};

#else

/// Without `sdot`, products are summed in 16 bits for as many steps as cannot overflow. A lane is
/// one byte of one row, and the four of a row are added last.
template <class Group, bool kCentre>
struct DotForm : SignedSteps<Group, kCentre> {
  template <size_t kSteps, size_t kTokens, size_t kVectors, class Weights>
  PACKLANE_INLINE static void add_dots(const Weights& weights, const ByteActivations* x,
                                       size_t first_step, Ints (&dots)[kTokens * kVectors]) {
    constexpr size_t kRun = safe_run(kSteps);
    PACKLANE_UNROLL
    for (size_t i = 0; i < kTokens * kVectors; ++i) {
      int32x4_t wide[4] = {};
      PACKLANE_UNROLL
      for (size_t first = first_step; first < first_step + kSteps; first += kRun) {
        int16x8_t narrow[4] = {};
        PACKLANE_UNROLL
        for (size_t step = first; step < first + kRun; ++step) {
          const auto rows = bits_as<SignedBytes>(weights.codes(i % kVectors, step));
          const int8x16_t codes = vreinterpretq_s8_s32(
              vdupq_n_s32(load<int32_t>(DotForm::activations_for(x[i / kVectors], step))));
          narrow[0] = vmlal_s8(narrow[0], vget_low_s8(rows.low), vget_low_s8(codes));
          narrow[1] = vmlal_high_s8(narrow[1], rows.low, codes);
          narrow[2] = vmlal_s8(narrow[2], vget_low_s8(rows.high), vget_low_s8(codes));
          narrow[3] = vmlal_high_s8(narrow[3], rows.high, codes);
        }
        PACKLANE_UNROLL
        for (size_t pair = 0; pair < 4; ++pair) {
          wide[pair] = vpadalq_s16(wide[pair], narrow[pair]);
        }
      }
      dots[i] += Ints(vpaddq_s32(wide[0], wide[1]), vpaddq_s32(wide[2], wide[3]));
    }
  }

 private:
  static constexpr size_t safe_run(size_t steps) {
    constexpr size_t kLargestSize = Group::kLargest > INT8_MAX ? 128 : Group::kLargest;
    while (steps * kLargestSize * 127 > INT16_MAX) {
      steps /= 2;
    }
    return steps;
  }
};

#endif

template <class Group>
using MatvecForm = DotForm<Group, false>;

#ifdef __ARM_FEATURE_MATMUL_INT8

/// `smmla` multiplies 8 bytes of two tokens with 8 bytes of two rows, into four sums. So two steps
/// share 8 elements: the even one has rows 0, 1, 4 and 5, and the odd one has the others.
template <class Group>
struct MatrixForm : SignedSteps<Group, true> {
  PACKLANE_INLINE static Words weights_for(const Words* codes, size_t step) {
    const Words first = SignedSteps<Group, true>::weights_for(codes, step / 2 * 2);
    const Words second = SignedSteps<Group, true>::weights_for(codes, step / 2 * 2 + 1);
    if (step % 2 == 0) {
      return {vzip1q_u32(first.low, second.low), vzip1q_u32(first.high, second.high)};
    }
    return {vzip2q_u32(first.low, second.low), vzip2q_u32(first.high, second.high)};
  }

  template <size_t kSteps, size_t kTokens, size_t kVectors, class Weights>
  PACKLANE_INLINE static void add_dots(const Weights& weights, const ByteActivations* x,
                                       size_t first_step, Ints (&dots)[kTokens * kVectors]) {
    static_assert(kTokens % 2 == 0);
    PACKLANE_UNROLL
    for (size_t vector = 0; vector < kVectors; ++vector) {
      // For each two tokens, the sums of the even steps and those of the odd ones.
      Ints squares[kTokens] = {};
      PACKLANE_UNROLL
      for (size_t i = 0; i < kSteps; ++i) {
        const size_t step = first_step + i;
        const auto rows = bits_as<SignedBytes>(weights.codes(vector, step));
        PACKLANE_UNROLL
        for (size_t token = 0; token < kTokens; token += 2) {
          const int8x16_t codes = join(MatrixForm::four_steps(x[token], step),
                                       MatrixForm::four_steps(x[token + 1], step), step / 2 % 2);
          Ints& sum = squares[token + i % 2];
          sum = {vmmlaq_s32(sum.low, codes, rows.low), vmmlaq_s32(sum.high, codes, rows.high)};
        }
      }
      PACKLANE_UNROLL
      for (size_t token = 0; token < kTokens; ++token) {
        const Ints even = squares[token / 2 * 2];
        const Ints odd = squares[token / 2 * 2 + 1];
        dots[token * kVectors + vector] +=
            Ints(join(even.low, odd.low, token % 2), join(even.high, odd.high, token % 2));
      }
    }
  }

 private:
  /// The first 8 bytes of both, or the second.
  template <class Register>
  PACKLANE_INLINE static Register join(Register a, Register b, size_t half) {
    const auto first = bits_as<int64x2_t>(a);
    const auto second = bits_as<int64x2_t>(b);
    return bits_as<Register>(half == 0 ? vzip1q_s64(first, second) : vzip2q_s64(first, second));
  }
};

template <class Group>
using MatmulForm = MatrixForm<Group>;

#else

/// A panel is centred once, for all its tokens.
template <class Group>
using MatmulForm = DotForm<Group, true>;

#endif

}  // namespace packlane::kernels
