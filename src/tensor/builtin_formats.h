#pragma once

#include <vector>

#include "packlane/tensor/format.h"

namespace packlane {

/// Defined by a file that the build generates from the list in formats/formats.cmake.
std::vector<Format> builtin_formats();

/// It has the encoding of Q8_0, so it is not in the registry.
Format q8_0_with_row_scales();

}  // namespace packlane
