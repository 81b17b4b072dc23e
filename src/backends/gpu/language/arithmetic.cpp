#include "backends/gpu/language/arithmetic.h"

#include <algorithm>
#include <bit>

#include "base/text.h"

namespace packlane::gpu {
namespace {

constexpr int64_t kLargestInt = std::numeric_limits<int32_t>::max();

/// The interval around some numbers, or all integers if those would wrap around.
Interval around(std::initializer_list<int64_t> numbers) {
  const Interval hull = {std::min(numbers), std::max(numbers)};
  return hull.is_within(-kLargestInt - 1, kLargestInt) ? hull : Interval{};
}

bool is_natural(Scalar x) {
  return x->range.low >= 0;
}

bool is_integer(Scalar x, int64_t value) {
  return x->type != Type::kFloat && x->constant == static_cast<double>(value);
}

/// Two operands of the same type.
struct Pair {
  Pair(Scalar first, Scalar second) : a(like(first, second)), b(like(second, first)) {}

  static Scalar like(Scalar x, Scalar other) {
    const bool adapts = x->type == Type::kInt && other->type != Type::kInt && x->constant;
    return adapts ? Scalar::constant(other->type, x->constant.value_or(0)) : x;
  }

  [[nodiscard]] bool is_float() const { return a->type == Type::kFloat; }

  [[nodiscard]] Scalar floats(std::string_view op) const {
    return Code::active().pure({text("arith.", op, " $0, $1 : f32"), {a, b}, Type::kFloat});
  }

  /// `fold` gives the result for two constants, which are unsigned.
  template <class Fold>
  [[nodiscard]] Scalar integers(std::string_view op, Interval range, const Fold& fold) const {
    if (a->constant && b->constant) {
      const auto bits =
          fold(static_cast<uint32_t>(a->range.low), static_cast<uint32_t>(b->range.low));
      return Scalar::constant(a->type, static_cast<int32_t>(bits));
    }
    if (range.low == range.high) {
      return Scalar::constant(a->type, static_cast<double>(range.low));
    }
    return Code::active().pure(
        {text("arith.", op, " $0, $1 : ", mlir_type(a->type)), {a, b}, a->type, range});
  }

  /// The ranges of integers may already settle the answer.
  [[nodiscard]] Scalar compare(std::string_view of_floats, std::string_view of_integers,
                               bool is_always, bool is_never) const {
    if (!is_float() && (is_always || is_never)) {
      return Scalar::constant(Type::kBool, is_always ? 1 : 0);
    }
    return Code::active().pure(
        {text(is_float() ? "arith.cmpf " : "arith.cmpi ", is_float() ? of_floats : of_integers,
              ", $0, $1 : ", mlir_type(a->type)),
         {a, b},
         Type::kBool});
  }

  /// The range of a result that has no bit above those of both operands.
  [[nodiscard]] Interval any_bits() const {
    const auto highest = static_cast<uint64_t>(std::max(a->range.high, b->range.high));
    return is_natural(a) && is_natural(b)
               ? Interval{0, static_cast<int64_t>(std::bit_ceil(highest + 1)) - 1}
               : Interval{};
  }

  Scalar a;
  Scalar b;
};

Scalar converted(std::string_view op, Scalar x, std::string_view from, std::string_view to,
                 Type type = Type::kHandle) {
  return Code::active().pure({text("arith.", op, " $0 : ", from, " to ", to), {x}, type});
}

}  // namespace

Scalar operator+(Scalar a, Scalar b) {
  const Pair pair(a, b);
  if (pair.is_float()) {
    return pair.floats("addf");
  }
  if (is_integer(a, 0) || is_integer(b, 0)) {
    return is_integer(a, 0) ? b : a;
  }
  return pair.integers("addi", around({a->range.low + b->range.low, a->range.high + b->range.high}),
                       std::plus<>());
}

Scalar operator-(Scalar a, Scalar b) {
  const Pair pair(a, b);
  if (pair.is_float()) {
    return pair.floats("subf");
  }
  const Interval range = around({a->range.low - b->range.high, a->range.high - b->range.low});
  return is_integer(b, 0) ? a : pair.integers("subi", range, std::minus<>());
}

Scalar operator*(Scalar a, Scalar b) {
  const Pair pair(a, b);
  if (a->constant == 1 || b->constant == 1) {
    return a->constant == 1 ? pair.b : pair.a;
  }
  if (pair.is_float()) {
    return pair.floats("mulf");
  }
  const Interval x = a->range;
  const Interval y = b->range;
  return pair.integers("muli",
                       around({x.low * y.low, x.low * y.high, x.high * y.low, x.high * y.high}),
                       std::multiplies<>());
}

Scalar operator/(Scalar a, Scalar b) {
  const Pair pair(a, b);
  if (pair.is_float()) {
    return pair.floats("divf");
  }
  if (is_integer(b, 1)) {
    return a;
  }
  if (is_natural(a) && b->range.low > 0) {
    return pair.integers("divui", {a->range.low / b->range.high, a->range.high / b->range.low},
                         std::divides<>());
  }
  return pair.integers("divsi", {}, [](uint32_t x, uint32_t y) {
    return y == 0 ? -1 : int64_t{static_cast<int32_t>(x)} / static_cast<int32_t>(y);
  });
}

Scalar operator%(Scalar a, int64_t b) {
  return a->range.is_within(0, b - 1) ? a
                                      : Pair(a, b).integers("remui", {0, b - 1}, std::modulus<>());
}

Scalar operator&(Scalar a, Scalar b) {
  const int64_t all_bits = a->type == Type::kBool ? 1 : -1;
  if (is_integer(a, all_bits) || is_integer(b, all_bits)) {
    return is_integer(a, all_bits) ? b : a;
  }
  const auto bound = [](Scalar x) { return is_natural(x) ? x->range.high : kLargestInt; };
  const Interval range =
      is_natural(a) || is_natural(b) ? Interval{0, std::min(bound(a), bound(b))} : Interval{};
  return Pair(a, b).integers("andi", range, std::bit_and<>());
}

Scalar operator|(Scalar a, Scalar b) {
  if (is_integer(a, 0) || is_integer(b, 0)) {
    return is_integer(a, 0) ? b : a;
  }
  const Pair pair(a, b);
  return pair.integers("ori", pair.any_bits(), std::bit_or<>());
}

Scalar operator^(Scalar a, Scalar b) {
  const Pair pair(a, b);
  return pair.integers("xori", pair.any_bits(), std::bit_xor<>());
}

Scalar operator<<(Scalar a, Scalar count) {
  const Interval range = is_natural(a) && count->range.is_within(0, 31)
                             ? around({a->range.low, a->range.high << count->range.high})
                             : Interval{};
  return is_integer(count, 0) ? a
                              : Pair(a, count).integers("shli", range, [](uint32_t x, uint32_t n) {
                                  return x << (n & 31);
                                });
}

Scalar operator>>(Scalar a, Scalar count) {
  const int64_t highest = is_natural(a) ? a->range.high : 2 * kLargestInt + 1;
  const Interval range = around({0, highest >> std::clamp<int64_t>(count->range.low, 0, 31)});
  return is_integer(count, 0) ? a
                              : Pair(a, count).integers("shrui", range, [](uint32_t x, uint32_t n) {
                                  return x >> (n & 31);
                                });
}

Scalar equal(Scalar a, Scalar b) {
  return Pair(a, b).compare("oeq", "eq", a == b,
                            a->range.high < b->range.low || b->range.high < a->range.low);
}

Scalar less(Scalar a, Scalar b) {
  return Pair(a, b).compare("olt", "slt", a->range.high < b->range.low,
                            a->range.low >= b->range.high);
}

Scalar less_equal(Scalar a, Scalar b) {
  return Pair(a, b).compare("ole", "sle", a->range.high <= b->range.low,
                            a->range.low > b->range.high);
}

Scalar operator!(Scalar condition) {
  return condition ^ 1;
}

Scalar select(Scalar condition, Scalar if_true, Scalar if_false) {
  const auto [a, b] = Pair(if_true, if_false);
  if (condition->constant || a == b) {
    return condition->constant == 0 ? b : a;
  }
  return Code::active().pure({text("arith.select $0, $1, $2 : ", mlir_type(a->type)),
                              {condition, a, b},
                              a->type,
                              around({a->range.low, a->range.high, b->range.low, b->range.high})});
}

Scalar minimum(Scalar a, Scalar b) {
  const Pair pair(a, b);
  if (pair.is_float()) {
    return pair.floats("minimumf");
  }
  if (a->range.high <= b->range.low || b->range.high <= a->range.low) {
    return a->range.high <= b->range.low ? a : b;
  }
  return Code::active().pure(
      {"arith.minsi $0, $1 : i32",
       {a, b},
       Type::kInt,
       {std::min(a->range.low, b->range.low), std::min(a->range.high, b->range.high)}});
}

Scalar maximum(Scalar a, Scalar b) {
  const Pair pair(a, b);
  if (pair.is_float()) {
    return pair.floats("maximumf");
  }
  if (a->range.high <= b->range.low || b->range.high <= a->range.low) {
    return a->range.high <= b->range.low ? b : a;
  }
  return Code::active().pure(
      {"arith.maxsi $0, $1 : i32",
       {a, b},
       Type::kInt,
       {std::max(a->range.low, b->range.low), std::max(a->range.high, b->range.high)}});
}

Scalar clamp(Scalar x, Scalar low, Scalar high) {
  return minimum(maximum(x, low), high);
}

Scalar multiply_add(Scalar a, Scalar b, Scalar c) {
  return Code::active().pure({"math.fma $0, $1, $2 : f32", {a, b, c}, Type::kFloat});
}

Scalar math(std::string_view function, Scalar x) {
  return Code::active().pure({text("math.", function, " $0 : f32"), {x}, Type::kFloat});
}

Scalar to_float(Scalar integer) {
  return integer->constant ? Scalar(static_cast<double>(integer->range.low))
                           : converted("sitofp", integer, "i32", "f32", Type::kFloat);
}

Scalar to_int(Scalar number) {
  return converted("fptosi", number, "f32", "i32", Type::kInt);
}

Scalar bits_as(Type type, Scalar x) {
  if (x->type == type) {
    return x;
  }
  if (x->is("arith.bitcast") && x->operands[0]->type == type) {
    return x->operands[0];
  }
  if (x->constant && type == Type::kFloat) {
    return std::bit_cast<float>(static_cast<int32_t>(x->range.low));
  }
  return converted("bitcast", x, mlir_type(x->type), mlir_type(type), type);
}

Scalar signed_field(Scalar word, int first, int bits) {
  const int64_t half = int64_t{1} << (bits - 1);
  if (first == 0 && word->range.is_within(-half, half - 1)) {
    return word;
  }
  return Code::active().pure({text(kSignedField, " $0, $1 : i32"),
                              {word << (32 - first - bits), 32 - bits, word, first, bits},
                              Type::kInt,
                              {-half, half - 1}});
}

Scalar from_half(Scalar word, bool is_high) {
  Code& code = Code::active();
  if (code.profile().codegen == Codegen::kSpirv) {
    // This needs no 16-bit type, which a Vulkan device may lack.
    const Scalar both = code.pure({"spirv.GL.UnpackHalf2x16 $0 : i32 -> vector<2xf32>", {word}});
    return code.pure({text("vector.extract $0[", is_high ? 1 : 0, "] : f32 from vector<2xf32>"),
                      {both},
                      Type::kFloat});
  }
  const Scalar bits = converted("trunci", word >> (is_high ? 16 : 0), "i32", "i16");
  return converted("extf", converted("bitcast", bits, "i16", "f16"), "f16", "f32", Type::kFloat);
}

// A device's own conversion may round toward zero, so this one uses integers.
Scalar to_half(Scalar number) {
  constexpr int kInfinity = 0x7c00;
  constexpr int kSmallestNormal = (127 - 14) << 23;
  const Scalar bits = bits_as(Type::kInt, number);
  const Scalar size = bits & 0x7fffffff;
  const Scalar to_even = ((size >> 13) & 1) + 0xfff;
  const Scalar normal = minimum((size - ((127 - 15) << 23) + to_even) >> 13, kInfinity);
  const Scalar subnormal = to_int(math("roundeven", bits_as(Type::kFloat, size) * 0x1p24));
  const Scalar rounded = select(less(size, kSmallestNormal), subnormal, normal);
  return select(less(0x7f800000, size), kInfinity | 0x200, rounded) | ((bits >> 16) & 0x8000);
}

Scalar dot_bytes(Scalar a, Scalar b, Scalar sum) {
  Code& code = Code::active();
  const auto intrinsic = [&](std::string_view call) {
    return code.pure(
        {text("llvm.call_intrinsic ", call, " -> i32"),
         {a, b, sum, Scalar::constant(Type::kBool, 1), Scalar::constant(Type::kBool, 0)},
         Type::kInt});
  };
  switch (code.profile().byte_dot) {
    case ByteDot::kNvidia:
      return intrinsic(R"("llvm.nvvm.idp4a.s.s"($0, $1, $2) : (i32, i32, i32))");
    case ByteDot::kAmd:
      return intrinsic(R"("llvm.amdgcn.sdot4"($0, $1, $2, $4) : (i32, i32, i32, i1))");
    case ByteDot::kAmdMixedSigns:
      return intrinsic(
          R"("llvm.amdgcn.sudot4"($3, $0, $3, $1, $2, $4) : (i1, i32, i1, i32, i32, i1))");
    default:
      return sum + code.pure({"spirv.SDot $0, $1, <PackedVectorFormat4x8Bit> : i32 -> i32",
                              {a, b},
                              Type::kInt});
  }
}

}  // namespace packlane::gpu
