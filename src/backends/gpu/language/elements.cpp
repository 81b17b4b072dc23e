#include "backends/gpu/language/elements.h"

#include <map>

#include "hlo/angles.h"
#include "tensor/arrays.h"

namespace packlane::gpu {
namespace {

using In = const Scalars&;
using Function = Scalar (*)(In);

/// The tensor ops shift everything out for a count beyond 31.
Scalar shifted(Scalar result, Scalar count) {
  return select(less_equal(0, count) & less(count, 32), result, 0);
}

Scalar quotient(Scalar a, Scalar b) {
  if (a->type == Type::kFloat) {
    return a / b;
  }
  const Scalar is_undefined = equal(b, 0);
  return select(is_undefined, -1, a / select(is_undefined, 1, b));
}

Scalar small_angle(Scalar angle) {
  return reduce_angles(
      angle,
      [](std::string_view op, const Scalars& operands) {
        std::vector<Element> floats;
        for (const Scalar operand : operands) {
          floats.push_back({operand, DType::kF32});
        }
        return apply_elementwise(op, floats).value;
      },
      [](double number) { return Scalar(number); });
}

const std::map<std::string_view, Function>& functions() {
  static const std::map<std::string_view, Function> kFunctions = {
      {"add", [](In x) { return x[0] + x[1]; }},
      {"subtract", [](In x) { return x[0] - x[1]; }},
      {"multiply", [](In x) { return x[0] * x[1]; }},
      {"divide", [](In x) { return quotient(x[0], x[1]); }},
      {"maximum", [](In x) { return maximum(x[0], x[1]); }},
      {"minimum", [](In x) { return minimum(x[0], x[1]); }},
      {"and", [](In x) { return x[0] & x[1]; }},
      {"or", [](In x) { return x[0] | x[1]; }},
      {"xor", [](In x) { return x[0] ^ x[1]; }},
      {"shift_left", [](In x) { return shifted(x[0] << x[1], x[1]); }},
      {"shift_right_logical", [](In x) { return shifted(x[0] >> x[1], x[1]); }},
      {"equal", [](In x) { return equal(x[0], x[1]); }},
      {"not_equal", [](In x) { return !equal(x[0], x[1]); }},
      {"less", [](In x) { return less(x[0], x[1]); }},
      {"less_equal", [](In x) { return less_equal(x[0], x[1]); }},
      {"select", [](In x) { return select(x[0], x[1], x[2]); }},
      {"power",
       [](In x) {
         const Scalar of_zero = select(less(x[1], 0), std::numeric_limits<double>::infinity(), 0);
         return select(equal(x[0], 0), of_zero, math("exp", x[1] * math("log", x[0])));
       }},
      {"round_nearest_even", [](In x) { return math("roundeven", x[0]); }},
      {"exponential", [](In x) { return math("exp", x[0]); }},
      {"log", [](In x) { return math("log", x[0]); }},
      {"sqrt", [](In x) { return math("sqrt", x[0]); }},
      {"rsqrt", [](In x) { return math("rsqrt", x[0]); }},
      {"sine", [](In x) { return math("sin", small_angle(x[0])); }},
      {"cosine", [](In x) { return math("cos", small_angle(x[0])); }},
      // Some drivers divide two exponentials, which overflow for a large argument.
      {"tanh", [](In x) { return math("tanh", clamp(x[0], -10, 10)); }},
      {"logistic", [](In x) { return 1 / (1 + math("exp", x[0] * -1)); }},
  };
  return kFunctions;
}

Scalar cast_element(const Element& x, DType dtype) {
  if (dtype == DType::kBool) {
    return x.dtype == dtype ? x.value : !equal(x.value, 0);
  }
  Scalar value = x.dtype == DType::kBool ? select(x.value, 1, 0) : x.value;
  if (value->type != type_for(dtype)) {
    value = is_float(dtype) ? to_float(value) : to_int(value);
  }
  return x.dtype == dtype ? value : from_stored_bits(stored_bits({value, dtype}), dtype);
}

}  // namespace

Type type_for(DType dtype) {
  return dtype == DType::kBool ? Type::kBool : is_float(dtype) ? Type::kFloat : Type::kInt;
}

bool is_elementwise(std::string_view op) {
  return op == "cast" || op == "bitcast" || functions().contains(op);
}

Element apply_elementwise(std::string_view op, const std::vector<Element>& operands,
                          const Attributes& attributes) {
  if (op == "cast" || op == "bitcast") {
    const DType dtype = dtype_attribute(attributes);
    return {op == "cast" ? cast_element(operands[0], dtype)
                         : from_stored_bits(stored_bits(operands[0]), dtype),
            dtype};
  }
  Scalars values;
  for (const Element& operand : operands) {
    values.push_back(operand.value);
  }
  const Scalar result = functions().at(op)(values);
  return {result, result->type == Type::kBool ? DType::kBool : operands.back().dtype};
}

Scalar from_stored_bits(Scalar bits, DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return !equal(bits & 1, 0);
    case DType::kI8:
      return signed_field(bits, 0, 8);
    case DType::kI16:
      return signed_field(bits, 0, 16);
    case DType::kF16:
      return from_half(bits);
    case DType::kBF16:
      return bits_as(Type::kFloat, bits << 16);
    default:
      return bits_as(type_for(dtype), bits);
  }
}

Scalar stored_bits(const Element& element) {
  const Scalar x = element.value;
  switch (element.dtype) {
    case DType::kBool:
      return select(x, 1, 0);
    case DType::kF16:
      return to_half(x);
    case DType::kBF16: {
      const Scalar bits = bits_as(Type::kInt, x);
      const Scalar is_nan = less(0x7f800000, bits & 0x7fffffff);
      return select(is_nan, 0x7fc0, (bits + ((bits >> 16) & 1) + 0x7fff) >> 16);
    }
    default:
      return bits_as(Type::kInt, x);
  }
}

}  // namespace packlane::gpu
