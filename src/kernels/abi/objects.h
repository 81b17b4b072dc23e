// The compiled kernels, as the library carries them.
#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

namespace packlane::kernels {

/// A library carries kernels for only one CPU family. This is IREE's name for it.
#ifdef __aarch64__
inline constexpr std::string_view kExecutableFormat = "embedded-elf-arm_64";
#else
inline constexpr std::string_view kExecutableFormat = "embedded-elf-x86_64";
#endif

/// An ELF object or PTX text, named after its source: "attention", "q4_k".
struct Object {
  std::string_view instruction_set;
  std::string_view name;
  std::string_view bytes;
};

/// Empty where the library was built for another system. Defined by a generated file.
std::vector<Object> embedded_objects();

inline bool has_objects(std::string_view instruction_set) {
  return std::ranges::count(embedded_objects(), instruction_set, &Object::instruction_set) > 0;
}

inline std::optional<Object> find_object(std::string_view instruction_set, std::string_view name) {
  for (const Object& object : embedded_objects()) {
    if (object.instruction_set == instruction_set && object.name == name) {
      return object;
    }
  }
  return std::nullopt;
}

}  // namespace packlane::kernels
