#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace packlane {

/// Dimensions, outermost first. A weight is [out, in].
using Shape = std::vector<int64_t>;

/// Throws if a dimension is not positive or the product passes 2^48.
int64_t element_count(const Shape& shape);

/// Row-major strides, in elements.
std::vector<int64_t> strides_of(const Shape& shape);

/// "[2, 3]"
std::string to_string(const Shape& shape);

}  // namespace packlane
