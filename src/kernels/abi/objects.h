// The compiled kernels, as the library carries them.
#pragma once

#include <string_view>
#include <vector>

namespace packlane::kernels {

/// An ELF object, named after its source: "attention", "q4_k".
struct Object {
  std::string_view instruction_set;
  std::string_view name;
  std::string_view bytes;
};

/// Empty where the library was built for another system. Defined by a generated file.
std::vector<Object> embedded_objects();

}  // namespace packlane::kernels
