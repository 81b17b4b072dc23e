// Integer dot products on x86. kernels/matmul/products.h says what a form is.
#pragma once

#include "kernels/matmul/activations.h"

namespace packlane::kernels {

/// Every form here multiplies a vector of rows with one word of a token at each step. This calls
/// `multiply(i, rows, word)` for each product of a step, where i counts [tokens][vectors].
template <class Form, size_t kTokens, size_t kVectors, class Weights, class Multiply>
PACKLANE_INLINE void for_each_product(const Weights& weights, const typename Form::Activations* x,
                                      size_t step, const Multiply& multiply) {
  using Codes = decltype(weights.codes(0, 0));
  Codes rows[kVectors];
  PACKLANE_UNROLL
  for (size_t vector = 0; vector < kVectors; ++vector) {
    rows[vector] = weights.codes(vector, step);
  }
  PACKLANE_UNROLL
  for (size_t token = 0; token < kTokens; ++token) {
    const auto word = splat_word<Codes>(Form::activations_for(x[token], step));
    PACKLANE_UNROLL
    for (size_t vector = 0; vector < kVectors; ++vector) {
      multiply(token * kVectors + vector, rows[vector], word);
    }
  }
}

#if defined(__AVX512VNNI__) || defined(__AVXVNNI__)

/// One instruction adds the products of four unsigned and four signed bytes to each lane.
struct VnniForm : ByteSteps {
  static constexpr bool kCentred = false;

  template <size_t kSteps, size_t kTokens, size_t kVectors, class Weights, class Dots>
  PACKLANE_INLINE static void add_dots(const Weights& weights, const Activations* x,
                                       size_t first_step, Dots& dots) {
    PACKLANE_UNROLL
    for (size_t step = first_step; step < first_step + kSteps; ++step) {
      for_each_product<VnniForm, kTokens, kVectors>(
          weights, x, step, [&](size_t i, auto rows, auto word) { add(rows, word, dots[i]); });
    }
  }

 private:
  /// GCC copies the sum before and after each use of the intrinsic.
  template <class Codes, class Sum>
  PACKLANE_INLINE static void add(Codes rows, Codes word, Sum& sum) {
#ifdef __AVX512VNNI__
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(rows), "v"(word));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(rows), "x"(word));
#endif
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

// Unsigned bytes times signed bytes are summed in pairs, and no pair may exceed 16 bits. The sums
// are in assembly because, between the lane types of the intrinsics, GCC copies and spills them.

template <class Codes>
PACKLANE_INLINE Codes dot_byte_pairs(Codes unsigned_codes, Codes signed_codes) {
  Codes pairs;
  __asm__("vpmaddubsw %2, %1, %0" : "=v"(pairs) : "v"(unsigned_codes), "v"(signed_codes));
  return pairs;
}

template <class Codes>
PACKLANE_INLINE void add_shorts(Codes value, Codes& sums) {
  __asm__("vpaddw %1, %0, %0" : "+v"(sums) : "v"(value));
}

template <class Codes>
PACKLANE_INLINE auto dot_short_pairs(Codes a, Codes b) {
  decltype(a < b) sums;
  __asm__("vpmaddwd %2, %1, %0" : "=v"(sums) : "v"(a), "vm"(b));
  return sums;
}

/// Keeps each product of two bytes, and leaves those of `from` without a sign.
PACKLANE_INLINE void move_signs(Words& from, Words& to) {
  to = bits_as<Words>(_mm256_sign_epi8(native(to), native(from)));
  from = bits_as<Words>(_mm256_abs_epi8(native(from)));
}

#ifdef __AVX512F__

PACKLANE_INLINE void move_signs(WideWords& from, WideWords& to) {
  to = bits_as<WideWords>(_mm512_mask_sub_epi8(native(to), _mm512_movepi8_mask(native(from)),
                                               _mm512_setzero_si512(), native(to)));
  from = bits_as<WideWords>(_mm512_abs_epi8(native(from)));
}

#endif

/// The same bits as lanes of 16.
template <class Vector>
PACKLANE_INLINE auto as_shorts(Vector value) {
  using Lanes [[gnu::vector_size(sizeof(Vector))]] = int16_t;
  return bits_as<Lanes>(value);
}

/// The most steps of a part whose pairs of products can be summed in 16 bits. It is 0 if even one
/// pair can overflow.
template <class Group>
constexpr size_t safe_run(size_t largest_code) {
  size_t steps = kGroupVectors / Group::kParts;
  while (steps * 2 * largest_code * 127 > INT16_MAX) {
    steps /= 2;
  }
  return steps;
}

template <class Group>
inline constexpr size_t kPlainRun = safe_run<Group>(Group::kLargest);

/// The same for codes less their zero point.
template <class Group>
inline constexpr size_t kCentredRun =
    safe_run<Group>(Group::kLargest - smaller(Group::kZero, Group::kLargest - Group::kZero));

/// Sums the pairs of bytes of each run of `Form::kRun` steps in 16 bits. A form may replace
/// `make_unsigned` and `add_start`.
template <class Form>
struct RunsOfPairs : ByteSteps {
  template <size_t kSteps, size_t kTokens, size_t kVectors, class Weights, class Token, class Dots>
  PACKLANE_INLINE static void add_dots(const Weights& weights, const Token* x, size_t first_step,
                                       Dots& dots) {
    using Codes = decltype(weights.codes(0, 0));
    PACKLANE_UNROLL
    for (size_t first = first_step; first < first_step + kSteps; first += Form::kRun) {
      Codes pairs[kTokens * kVectors];
      PACKLANE_UNROLL
      for (size_t step = first; step < first + Form::kRun; ++step) {
        for_each_product<Form, kTokens, kVectors>(
            weights, x, step, [&](size_t i, Codes rows, Codes word) {
              Form::make_unsigned(rows, word);
              if (step == first) {
                pairs[i] = dot_byte_pairs(rows, word);
                Form::add_start(x[i / kVectors], first / Form::kRun, pairs[i]);
              } else {
                add_shorts(dot_byte_pairs(rows, word), pairs[i]);
              }
            });
      }
      PACKLANE_UNROLL
      for (size_t i = 0; i < kTokens * kVectors; ++i) {
        dots[i] += dot_short_pairs(pairs[i], Codes{} + 0x00010001U);
        if constexpr (kSteps > Form::kRun) {
          keep_in_register(dots[i]);
        }
      }
    }
  }

  template <class Codes>
  PACKLANE_INLINE static void make_unsigned(Codes& /*rows*/, Codes& /*word*/) {}

  template <class Codes>
  PACKLANE_INLINE static void add_start(const Activations& /*x*/, size_t /*run*/, Codes& /*sums*/) {
  }

 private:
  RunsOfPairs() = default;
  friend Form;
};

template <class Group>
struct PlainForm : RunsOfPairs<PlainForm<Group> > {
  static constexpr bool kCentred = false;
  static constexpr size_t kRun = kPlainRun<Group>;
};

/// Each run starts from its own share of the zero point's term. Its sums may wrap on the way, and
/// only the centred result has to fit 16 bits, so a run is twice as long as a plain one.
template <class Group>
struct CentredForm : RunsOfPairs<CentredForm<Group> > {
  static constexpr bool kCentred = true;
  static constexpr size_t kRun = kCentredRun<Group>;
  static constexpr size_t kRuns = kGroupVectors / kRun;

  struct Activations {
    int8_t codes[kGroupSize];
    struct {
      float scale;
      /// For each run, the two 16-bit sums that it starts from.
      uint32_t terms[kRuns];
    } factors;

    PACKLANE_INLINE void set_codes(Words bytes) {
      store(codes, bytes);
      const Words steps = dot_byte_pairs(Words{} + Group::kZero * 0x01010101U, bytes);
      PACKLANE_UNROLL
      for (size_t run = 0; run < kRuns; ++run) {
        using Wrapping [[gnu::vector_size(sizeof(Words))]] = uint16_t;
        Wrapping sums = {};
        PACKLANE_UNROLL
        for (size_t step = run * kRun; step < (run + 1) * kRun; ++step) {
          sums -= bits_as<Wrapping>(Words{} + steps[step]);
        }
        factors.terms[run] = bits_as<Words>(sums)[0];
      }
    }
  };

  template <class Codes>
  PACKLANE_INLINE static void add_start(const Activations& x, size_t run, Codes& sums) {
    add_shorts(splat_word<Codes>(&x.factors.terms[run]), sums);
  }
};

/// For large codes. They are centred, and their signs move to the activations, which are never
/// -128.
struct SignedForm : RunsOfPairs<SignedForm> {
  static constexpr bool kCentred = true;
  static constexpr size_t kRun = 1;

  template <class Codes>
  PACKLANE_INLINE static Codes weights_for(const Codes* codes, size_t step) {
    return codes[step] ^ 0x80808080U;
  }

  template <class Codes>
  PACKLANE_INLINE static void make_unsigned(Codes& rows, Codes& word) {
    move_signs(rows, word);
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
struct WidenedForm {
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

  template <size_t kSteps, size_t kTokens, size_t kVectors, class Weights, class Dots>
  PACKLANE_INLINE static void add_dots(const Weights& weights, const Activations* x,
                                       size_t first_step, Dots& dots) {
    const auto add = [&dots](size_t i, auto rows, auto word) {
      dots[i] += dot_short_pairs(rows, word);
      keep_in_register(dots[i]);
    };
    PACKLANE_UNROLL
    for (size_t step = first_step; step < first_step + kSteps; ++step) {
      for_each_product<WidenedForm, kTokens, kVectors>(weights, x, step, add);
    }
  }
};

template <class Group, class LargeCodeForm>
constexpr auto form_for() {
  if constexpr (kPlainRun<Group> == 0) {
    static_assert(Group::kZero == 128);
    return std::type_identity<LargeCodeForm>();
  } else if constexpr (!Group::kHasOffset && kCentredRun<Group> > kPlainRun<Group>) {
    return std::type_identity<CentredForm<Group> >();
  } else {
    return std::type_identity<PlainForm<Group> >();
  }
}

template <class Group>
using MatvecForm = typename decltype(form_for<Group, SignedForm>())::type;
template <class Group>
using MatmulForm = typename decltype(form_for<Group, WidenedForm>())::type;

#endif

}  // namespace packlane::kernels
