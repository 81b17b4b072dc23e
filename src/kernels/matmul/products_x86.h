// Integer dot products on x86. kernels/matmul/products.h says what a form is.
#pragma once

#include "kernels/matmul/activations.h"

namespace packlane::kernels {

/// Every form here multiplies a vector of rows with one word of a token at each step. Its
/// `sum_steps<kSteps>(dots, add)` calls add(sums, step, multiply) for each step, and adds to
/// `dots`.
template <class Form>
struct WordByWord {
  template <size_t kSteps, size_t kTokens, size_t kVectors, class Weights, class Token, class Dots>
  PACKLANE_INLINE static void add_dots(const Weights& weights, const Token* x, size_t first_step,
                                       Dots& dots) {
    using Codes = decltype(weights.codes(0, 0));
    Form::template sum_steps<kSteps>(dots, [&](auto& sums, size_t step, const auto& multiply) {
      Codes rows[kVectors];
      PACKLANE_UNROLL
      for (size_t vector = 0; vector < kVectors; ++vector) {
        rows[vector] = weights.codes(vector, first_step + step);
      }
      PACKLANE_UNROLL
      for (size_t token = 0; token < kTokens; ++token) {
        const auto codes = splat_word<Codes>(Form::activations_for(x[token], first_step + step));
        PACKLANE_UNROLL
        for (size_t vector = 0; vector < kVectors; ++vector) {
          multiply(sums[token * kVectors + vector], rows[vector], codes);
        }
      }
    });
  }

 private:
  WordByWord() = default;
  friend Form;
};

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

/// One instruction adds the products of four unsigned and four signed bytes to each lane.
struct VnniForm : ByteSteps, WordByWord<VnniForm> {
  static constexpr bool kCentred = false;

  template <size_t kSteps, class Sums, class Add>
  PACKLANE_INLINE static void sum_steps(Sums& dots, const Add& add_step) {
    PACKLANE_UNROLL
    for (size_t step = 0; step < kSteps; ++step) {
      add_step(dots, step, [](auto& sum, auto weights, auto x) {
      // GCC copies the sum before and after each use of the intrinsic.
#ifdef __AVX512VNNI__
        __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(x));
#else
        __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(x));
#endif
      });
    }
  }
};

#ifdef __AVX512VNNI__

/// With one vector of rows each word is used once, so the product can load it itself.
struct SingleUseForm : VnniForm {
  template <size_t kSteps, size_t kTokens, size_t kVectors, class Weights, class Dots>
  PACKLANE_INLINE static void add_dots(const Weights& weights, const Activations* x,
                                       size_t first_step, Dots (&dots)[kTokens]) {
    PACKLANE_UNROLL
    for (size_t step = first_step; step < first_step + kSteps; ++step) {
      const auto rows = weights.codes(0, step);
      PACKLANE_UNROLL
      for (size_t token = 0; token < kTokens; ++token) {
        const auto& word = *static_cast<const int8_t (*)[4]>(activations_for(x[token], step));
        __asm__("vpdpbusd %2%{1to%c3%}, %1, %0"
                : "+v"(dots[token])
                : "v"(rows), "m"(word), "i"(kLanesOf<Dots>));
      }
    }
  }
};

template <class Group>
using MatvecForm = SingleUseForm;
#else
template <class Group>
using MatvecForm = VnniForm;
#endif

template <class Group>
using MatmulForm = VnniForm;

#else

// Unsigned bytes times signed bytes are summed in pairs, and no pair may exceed 16 bits.

PACKLANE_INLINE Ints dot_short_pairs(Words a, Words b) {
  return bits_as<Ints>(_mm256_madd_epi16(native(a), native(b)));
}

PACKLANE_INLINE Words dot_byte_pairs(Words unsigned_codes, Words signed_codes) {
  return bits_as<Words>(_mm256_maddubs_epi16(native(unsigned_codes), native(signed_codes)));
}

PACKLANE_INLINE Words dot_signed_byte_pairs(Words a, Words b) {
  return bits_as<Words>(
      _mm256_maddubs_epi16(_mm256_abs_epi8(native(a)), _mm256_sign_epi8(native(b), native(a))));
}

#ifdef __AVX512F__

PACKLANE_INLINE WideInts dot_short_pairs(WideWords a, WideWords b) {
  return bits_as<WideInts>(_mm512_madd_epi16(native(a), native(b)));
}

PACKLANE_INLINE WideWords dot_byte_pairs(WideWords unsigned_codes, WideWords signed_codes) {
  return bits_as<WideWords>(_mm512_maddubs_epi16(native(unsigned_codes), native(signed_codes)));
}

PACKLANE_INLINE WideWords dot_signed_byte_pairs(WideWords a, WideWords b) {
  const __m512i with_signs_of_a = _mm512_mask_sub_epi8(native(b), _mm512_movepi8_mask(native(a)),
                                                       _mm512_setzero_si512(), native(b));
  return bits_as<WideWords>(_mm512_maddubs_epi16(_mm512_abs_epi8(native(a)), with_signs_of_a));
}

#endif

/// The same bits as lanes of 16.
template <class Vector>
PACKLANE_INLINE auto as_shorts(Vector value) {
  using Lanes [[gnu::vector_size(sizeof(Vector))]] = int16_t;
  return bits_as<Lanes>(value);
}

/// Whether two products of codes and activations can overflow 16 bits.
template <class Group>
inline constexpr bool kHasLargeCodes = 2 * Group::kLargest * 127 > INT16_MAX;

/// Sums pairs of bytes in 16 bits for as many steps as cannot overflow. Large codes are centred,
/// and their signs move to the activations, which are never -128.
template <class Group>
struct PairForm : ByteSteps, WordByWord<PairForm<Group> > {
  static constexpr bool kCentred = kHasLargeCodes<Group>;
  static_assert(!kCentred || Group::kZero == 128);

  template <class Codes>
  PACKLANE_INLINE static Codes weights_for(const Codes* codes, size_t step) {
    return kCentred ? codes[step] ^ 0x80808080U : codes[step];
  }

  template <size_t kSteps, class Sums, class Add>
  PACKLANE_INLINE static void sum_steps(Sums& dots, const Add& add_step) {
    constexpr size_t kRun = safe_run(kSteps);
    PACKLANE_UNROLL
    for (size_t first = 0; first < kSteps; first += kRun) {
      Sums pairs;
      PACKLANE_UNROLL
      for (size_t step = first; step < first + kRun; ++step) {
        add_step(pairs, step, [&]<class Sum>(Sum& sum, auto weights, auto x) {
          const auto products =
              as_shorts(kCentred ? dot_signed_byte_pairs(weights, x) : dot_byte_pairs(weights, x));
          sum = bits_as<Sum>(step == first ? products : as_shorts(sum) + products);
          keep_in_register(sum);
        });
      }
      PACKLANE_UNROLL
      for (size_t i = 0; i < std::extent_v<Sums>; ++i) {
        using Codes = std::conditional_t<sizeof(dots[0]) == sizeof(Words), Words, WideWords>;
        dots[i] += dot_short_pairs(bits_as<Codes>(pairs[i]), Codes{} + 0x00010001U);
      }
    }
  }

 private:
  static constexpr size_t safe_run(size_t steps) {
    while (steps > 1 && steps * 2 * Group::kLargest * 127 > INT16_MAX) {
      steps /= 2;
    }
    return steps;
  }
};

/// Bytes 0 and 2 of each lane, or 1 and 3, sign-extended to 16 bits.
template <class Codes>
PACKLANE_INLINE Codes widen_bytes(Codes value, size_t first) {
  return bits_as<Codes>(as_shorts(first == 0 ? value << 8 : value) >> 8);
}

struct ShortActivations {
  /// Of each four elements, the first and third are in `codes[0]` and the others in `codes[1]`.
  int16_t codes[2][kGroupSize / 2];
  GroupFactors factors;

  PACKLANE_INLINE void set_codes(Words bytes) {
    store(codes[0], widen_bytes(bytes, 0));
    store(codes[1], widen_bytes(bytes, 1));
  }
};

/// Both sides as 16-bit numbers. Over many tokens this is faster than moving signs around.
struct WidenedForm : WordByWord<WidenedForm> {
  using Activations = ShortActivations;
  static constexpr size_t kGroupSteps = 2 * kGroupVectors;
  static constexpr bool kCentred = true;

  template <class Codes>
  PACKLANE_INLINE static Codes weights_for(const Codes* codes, size_t step) {
    return widen_bytes(codes[step / 2] ^ 0x80808080U, step % 2);
  }

  PACKLANE_INLINE static const void* activations_for(const Activations& x, size_t step) {
    return x.codes[step % 2] + step / 2 * 2;
  }

  template <size_t kSteps, class Sums, class Add>
  PACKLANE_INLINE static void sum_steps(Sums& dots, const Add& add_step) {
    PACKLANE_UNROLL
    for (size_t step = 0; step < kSteps; ++step) {
      add_step(dots, step, [](auto& sum, auto weights, auto x) {
        sum += dot_short_pairs(weights, x);
        keep_in_register(sum);
      });
    }
  }
};

template <class Group>
using MatvecForm = PairForm<Group>;
template <class Group>
using MatmulForm = std::conditional_t<kHasLargeCodes<Group>, WidenedForm, PairForm<Group> >;

#endif

}  // namespace packlane::kernels
