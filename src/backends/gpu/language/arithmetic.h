// Arithmetic on Scalars. It folds constants, and follows the range of each integer.
//
// An integer constant takes the type of the other operand.
#pragma once

#include "backends/gpu/language/code.h"

namespace packlane::gpu {

Scalar operator+(Scalar a, Scalar b);
Scalar operator-(Scalar a, Scalar b);
Scalar operator*(Scalar a, Scalar b);
Scalar operator/(Scalar a, Scalar b);
/// Only for an `a` that is not negative.
Scalar operator%(Scalar a, int64_t b);
Scalar operator&(Scalar a, Scalar b);
Scalar operator|(Scalar a, Scalar b);
Scalar operator^(Scalar a, Scalar b);
/// Both take counts from 0 to 31, and shift zeros in.
Scalar operator<<(Scalar a, Scalar count);
Scalar operator>>(Scalar a, Scalar count);

Scalar equal(Scalar a, Scalar b);
Scalar less(Scalar a, Scalar b);
Scalar less_equal(Scalar a, Scalar b);
Scalar operator!(Scalar condition);
Scalar select(Scalar condition, Scalar if_true, Scalar if_false);

/// A NaN wins in both.
Scalar minimum(Scalar a, Scalar b);
Scalar maximum(Scalar a, Scalar b);
Scalar clamp(Scalar x, Scalar low, Scalar high);
Scalar multiply_add(Scalar a, Scalar b, Scalar c);
/// An op of MLIR's math dialect on one float, such as "exp".
Scalar math(std::string_view function, Scalar x);

Scalar to_float(Scalar integer);
/// Rounds toward zero.
Scalar to_int(Scalar number);
/// The same 32 bits as an integer or as a float.
Scalar bits_as(Type type, Scalar x);
/// The `bits` bits from bit `first` on, as a signed number. The instruction is kSignedField, and
/// its operands end with these three.
Scalar signed_field(Scalar word, int first, int bits);
inline constexpr std::string_view kSignedField = "arith.shrsi";

/// The f16 in the low or the high 16 bits of a word.
Scalar from_half(Scalar word, bool is_high = false);
/// The bits of the nearest f16.
Scalar to_half(Scalar number);

/// `sum` plus the products of the four signed bytes of each word. The profile must have a ByteDot.
Scalar dot_bytes(Scalar a, Scalar b, Scalar sum);

}  // namespace packlane::gpu
