// Vectors of 32 bytes as pairs of NEON registers, with the operators of the compiler's own vectors.
// GCC keeps those on the stack when they are wider than a register, and compares them lane by lane.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

namespace packlane::kernels {

#define PACKLANE_PAIR_ARITHMETIC(op)                                            \
  PACKLANE_INLINE friend VectorOf operator op(VectorOf a, VectorOf b) {         \
    return {a.low op b.low, a.high op b.high};                                  \
  }                                                                             \
  PACKLANE_INLINE friend VectorOf& operator op## = (VectorOf & a, VectorOf b) { \
    return a = a op b;                                                          \
  }

#define PACKLANE_PAIR_COMPARISON(op)                                \
  PACKLANE_INLINE friend auto operator op(VectorOf a, VectorOf b) { \
    return Mask(a.low op b.low, a.high op b.high);                  \
  }

template <class Element>
struct VectorOf {
  using Half [[gnu::vector_size(16)]] = Element;
  using Mask = VectorOf<std::conditional_t<sizeof(Element) == 1, int8_t, int32_t>>;
  static constexpr size_t kHalfLanes = 16 / sizeof(Element);

  VectorOf() = default;
  PACKLANE_INLINE VectorOf(Half first, Half second) : low(first), high(second) {}
  /// Implicit, so that a number can be either operand.
  PACKLANE_INLINE VectorOf(Element value) : low(value - Half{}), high(low) {}
  PACKLANE_INLINE VectorOf(Element a, Element b, Element c, Element d, Element e, Element f,
                           Element g, Element h)
      : low{a, b, c, d}, high{e, f, g, h} {}

  PACKLANE_INLINE Element operator[](size_t lane) const {
    return lane < kHalfLanes ? low[lane] : high[lane - kHalfLanes];
  }
  PACKLANE_INLINE VectorOf operator-() const { return {-low, -high}; }
  PACKLANE_INLINE VectorOf operator~() const { return {~low, ~high}; }

  PACKLANE_PAIR_ARITHMETIC(+)
  PACKLANE_PAIR_ARITHMETIC(-)
  PACKLANE_PAIR_ARITHMETIC(*)
  PACKLANE_PAIR_ARITHMETIC(/)
  PACKLANE_PAIR_ARITHMETIC(%)
  PACKLANE_PAIR_ARITHMETIC(&)
  PACKLANE_PAIR_ARITHMETIC(|)
  PACKLANE_PAIR_ARITHMETIC(^)
  PACKLANE_PAIR_ARITHMETIC(<<)
  PACKLANE_PAIR_ARITHMETIC(>>)
  PACKLANE_PAIR_COMPARISON(<)
  PACKLANE_PAIR_COMPARISON(>)
  PACKLANE_PAIR_COMPARISON(==)

  Half low;
  Half high;
};

#undef PACKLANE_PAIR_ARITHMETIC
#undef PACKLANE_PAIR_COMPARISON

template <class T>
concept RegisterPair = requires { typename T::Half; };

// These take the place of the functions in kernels/simd/vectors.h, whose copies of a whole pair
// would go through the stack.

template <RegisterPair To, RegisterPair From>
PACKLANE_INLINE To bits_as(From value) {
  return {__builtin_bit_cast(typename To::Half, value.low),
          __builtin_bit_cast(typename To::Half, value.high)};
}

template <RegisterPair T>
PACKLANE_INLINE T load(const void* address) {
  typename T::Half low;
  typename T::Half high;
  __builtin_memcpy(&low, address, sizeof(low));
  __builtin_memcpy(&high, static_cast<const uint8_t*>(address) + sizeof(low), sizeof(high));
  return {low, high};
}

template <RegisterPair T>
PACKLANE_INLINE void store(void* address, T value) {
  const auto low = value.low;
  const auto high = value.high;
  __builtin_memcpy(address, &low, sizeof(low));
  __builtin_memcpy(static_cast<uint8_t*>(address) + sizeof(low), &high, sizeof(high));
}

}  // namespace packlane::kernels
