#include "hlo/mlir_text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/text.h"
#include "ops/packed/typed_weight.h"

namespace packlane {
namespace {

void append_hex(std::string& out, uint8_t byte) {
  constexpr std::string_view kDigits = "0123456789ABCDEF";
  out += kDigits[byte / 16];
  out += kDigits[byte % 16];
}

std::string tensor_type(const Shape& shape, std::string_view rest) {
  return text("tensor<", join(shape, "x"), shape.empty() ? "" : "x", rest, ">");
}

std::string nested_booleans(std::span<const std::byte> bytes, std::span<const int64_t> shape) {
  if (shape.empty()) {
    return bytes[0] == std::byte{0} ? "false" : "true";
  }
  const size_t step = bytes.size() / shape[0];
  std::vector<std::string> parts;
  for (size_t start = 0; start < bytes.size(); start += step) {
    parts.push_back(nested_booleans(bytes.subspan(start, step), shape.subspan(1)));
  }
  return "[" + join(parts) + "]";
}

}  // namespace

std::string mlir_string(std::string_view value) {
  std::string out = "\"";
  for (const char letter : value) {
    if (letter >= ' ' && letter <= '~' && letter != '"' && letter != '\\') {
      out += letter;
    } else {
      out += '\\';
      append_hex(out, static_cast<uint8_t>(letter));
    }
  }
  return out + "\"";
}

std::string mlir_name(std::string_view name) {
  const auto is_letter = [](char letter) {
    return letter == '_' || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
  };
  const bool is_bare =
      !name.empty() && is_letter(name[0]) && std::ranges::all_of(name, [&](char letter) {
        return is_letter(letter) || letter == '.' || (letter >= '0' && letter <= '9');
      });
  return is_bare ? std::string(name) : mlir_string(name);
}

std::string mlir_float(double value) {
  if (!std::isfinite(value)) {
    std::string bits = "0x";
    for (int shift = 56; shift >= 0; shift -= 8) {
      append_hex(bits, static_cast<uint8_t>(std::bit_cast<uint64_t>(value) >> shift));
    }
    return bits;
  }
  std::string digits = text(value);
  if (digits.find('.') == std::string::npos) {
    digits.insert(std::min(digits.find('e'), digits.size()), ".0");
  }
  return digits;
}

std::string mlir_elements(std::span<const std::byte> bytes, const TensorSpec& spec) {
  // MLIR's releases disagree on whether booleans in hex take a bit or a byte.
  if (spec.dtype == DType::kBool && !spec.is_packed()) {
    return text("dense<", nested_booleans(bytes, spec.shape), ">");
  }
  std::string out = "dense<\"0x";
  out.reserve(2 * bytes.size() + 16);
  for (const std::byte byte : bytes) {
    append_hex(out, static_cast<uint8_t>(byte));
  }
  return out + "\">";
}

std::string mlir_attribute(const Attribute& attribute) {
  return std::visit(
      []<class T>(const T& value) {
        if constexpr (std::is_same_v<T, double>) {
          return mlir_float(value) + " : f64";
        } else if constexpr (std::is_same_v<T, std::string>) {
          return mlir_string(value);
        } else if constexpr (requires { value.name(); }) {
          return mlir_string(value.name());
        } else {
          return text(value);
        }
      },
      attribute);
}

std::string mlir_dictionary(const LayoutFacts& facts) {
  std::vector<std::string> entries;
  for (const auto& [key, fact] : facts) {
    entries.push_back(
        text(mlir_name(key), " = ",
             std::visit([](const auto& value) { return mlir_attribute(value); }, fact)));
  }
  return "{" + join(entries) + "}";
}

std::string mlir_operands(const SsaValues& values) {
  std::vector<std::string_view> names;
  for (const SsaValue& value : values) {
    names.emplace_back(value.name);
  }
  return join(names);
}

TensorSpecs specs_of(const SsaValues& values) {
  TensorSpecs specs;
  specs.reserve(values.size());
  for (const SsaValue& value : values) {
    specs.push_back(value.spec);
  }
  return specs;
}

std::string TypeMapper::type_of(const TensorSpec& spec) const {
  if (!spec.is_packed()) {
    return tensor_type(spec.shape, name_of(spec.dtype));
  }
  if (spec.stored_encoding() == nibble_encoding()) {
    return tensor_type(spec.shape, "i4");
  }
  return tensor_type({spec.stored_bytes()},
                     encodings_on_types_ ? "i8, " + mlir_dictionary(layout_facts(spec)) : "i8");
}

std::string TypeMapper::types_of(const TensorSpecs& specs) const {
  std::vector<std::string> types;
  for (const TensorSpec& spec : specs) {
    types.push_back(type_of(spec));
  }
  return join(types);
}

std::string TypeMapper::quantized_type(const Shape& shape, const std::vector<float>& scales,
                                       const std::vector<int64_t>& zero_points) {
  std::vector<std::string> digits;
  digits.reserve(scales.size());
  for (const float scale : scales) {
    const int64_t zero_point = zero_points[digits.size()];
    digits.push_back(mlir_float(scale) + (zero_point == 0 ? "" : text(":", zero_point)));
  }
  return tensor_type(shape, scales.size() == 1 ? text("!quant.uniform<i8:f32, ", digits[0], ">")
                                               : text("!quant.uniform<i8:f32:", shape.size() - 1,
                                                      ", {", join(digits), "}>"));
}

}  // namespace packlane
