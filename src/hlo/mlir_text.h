// Literals and types in MLIR's syntax. All text from users goes through `mlir_string`.
#pragma once

#include <span>
#include <string>

#include "irpa/layout_facts.h"
#include "packlane/hlo/emitter.h"

namespace packlane {

std::string mlir_string(std::string_view value);
/// A dictionary key or a symbol's name: bare if it can be, otherwise a string.
std::string mlir_name(std::string_view name);
/// A float literal without a type.
std::string mlir_float(double value);
/// `dense<...>` for the bytes of a tensor of `spec`.
std::string mlir_elements(std::span<const std::byte> bytes, const TensorSpec& spec);
std::string mlir_dictionary(const LayoutFacts& facts);
std::string mlir_attribute(const Attribute& attribute);
/// "%1, %2"
std::string mlir_operands(const SsaValues& values);

TensorSpecs specs_of(const SsaValues& values);

/// Every tensor type in a module comes from here.
class TypeMapper {
 public:
  explicit TypeMapper(bool encodings_on_types) : encodings_on_types_(encodings_on_types) {}

  [[nodiscard]] std::string type_of(const TensorSpec& spec) const;
  [[nodiscard]] std::string types_of(const TensorSpecs& specs) const;
  /// Signed bytes with one scale and zero point, or with one of each for each index of the last
  /// axis.
  [[nodiscard]] static std::string quantized_type(const Shape& shape,
                                                  const std::vector<float>& scales,
                                                  const std::vector<int64_t>& zero_points);

 private:
  bool encodings_on_types_;
};

}  // namespace packlane
