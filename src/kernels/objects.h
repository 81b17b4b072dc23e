// The compiled kernels, as the library carries them.
#pragma once

#include <string_view>
#include <vector>

namespace packlane::kernels {

/// A library carries kernels only for its own CPU family. These are LLVM's and IREE's names for it.
#ifdef __aarch64__
inline constexpr std::string_view kObjectTriple = "aarch64-unknown-linux-gnu";
inline constexpr std::string_view kExecutableFormat = "embedded-elf-arm_64";
#else
inline constexpr std::string_view kObjectTriple = "x86_64-unknown-linux-gnu";
inline constexpr std::string_view kExecutableFormat = "embedded-elf-x86_64";
#endif

/// An ELF object, named after its source: "attention", "q4_k".
struct Object {
  std::string_view instruction_set;
  std::string_view name;
  std::string_view bytes;
};

/// Empty where the library was built for another system. Defined by a generated file.
std::vector<Object> embedded_objects();

}  // namespace packlane::kernels
