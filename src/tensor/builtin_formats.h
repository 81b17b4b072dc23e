#pragma once

#include <vector>

#include "packlane/tensor/format.h"

namespace packlane {

/// Defined by a file that the build generates from the list in formats/formats.cmake.
std::vector<Format> builtin_formats();

}  // namespace packlane
