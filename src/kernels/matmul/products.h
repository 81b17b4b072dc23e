// One group of weights times one group of activations, which matvec and matmul both build on. The
// integer sums are exact and the floats are added in one order, so a product has the same bits in
// a batch as token by token, and on every instruction set.
//
// An instruction set gives a MatvecForm and a MatmulForm for each kind of group. A form has:
//
//   Activations, kGroupSteps         how activations are stored, and the steps that a group takes
//   kRun, if it has one              the steps whose products it sums in 16 bits
//   kCentred                         whether `add_dots` takes the zero point off by itself
//   weights_for(codes, step)         the weights' side of one step
//   add_dots<kSteps, kTokens, kVectors>(weights, x, first_step, dots)
//                                    adds the products of those steps to dots [tokens][vectors]
#pragma once

#ifdef __aarch64__
#include "kernels/matmul/products_arm.h"
#else
#include "kernels/matmul/products_x86.h"
#endif

namespace packlane::kernels {

/// Adds to `totals` the products of `kTokens` consecutive activations with `kVectors` vectors of
/// rows. `weights` gives each vector's codes for a step, and its scale and offset for a part.
template <class Group, class Form, size_t kTokens, size_t kVectors, class Weights, class Totals>
PACKLANE_INLINE void add_group(const Weights& weights, const typename Form::Activations* x,
                               Totals (&totals)[kTokens * kVectors]) {
  using Dots = decltype(Totals{} < 0);
  constexpr size_t kPartSteps = Form::kGroupSteps / Group::kParts;
  constexpr bool kHasZero = Group::kZero != 0 && !Form::kCentred;
  PACKLANE_UNROLL
  for (size_t part = 0; part < Group::kParts; ++part) {
    if constexpr (kVectors > 1 && kVectorRegisters <= 16 && requires { Form::kRun; }) {
      // The totals stay in memory, or GCC would spill the sums of a run to keep some of them.
      __asm__ volatile("" : "+m"(totals) : : "memory");
    }
    Dots dots[kTokens * kVectors];
    PACKLANE_UNROLL
    for (size_t i = 0; i < kTokens * kVectors; ++i) {
      dots[i] = kHasZero ? splat_word<Dots>(&x[i / kVectors].factors.terms[part]) : Dots{};
    }
    Form::template add_dots<kPartSteps, kTokens, kVectors>(weights, x, part * kPartSteps, dots);
    PACKLANE_UNROLL
    for (size_t i = 0; i < kTokens * kVectors; ++i) {
      const auto& factors = x[i / kVectors].factors;
      if constexpr (Group::kHasOffset) {
        const auto sum =
            splat<Totals>(bits_as<float>(factors.terms[kFirstOffsetTerm<Group> + part]));
        totals[i] = multiply_add(weights.offset(i % kVectors, part), sum, totals[i]);
      }
      const Totals scale = weights.scale(i % kVectors, part) * factors.scale;
      totals[i] = multiply_add(to_floats(dots[i]), scale, totals[i]);
    }
  }
}

}  // namespace packlane::kernels
