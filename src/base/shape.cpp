#include "packlane/base/shape.h"

#include "base/text.h"

namespace packlane {

int64_t element_count(const Shape& shape) {
  constexpr int64_t kMaxElements = int64_t{1} << 48;
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size <= 0) {
      fail("shape ", shape, " has a dimension that is not positive");
    }
    if (size > kMaxElements / count) {
      fail("shape ", shape, " has more than 2^48 elements");
    }
    count *= size;
  }
  return count;
}

std::vector<int64_t> strides_of(const Shape& shape) {
  std::vector<int64_t> strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) {
    strides[axis - 1] = strides[axis] * shape[axis];
  }
  return strides;
}

std::string to_string(const Shape& shape) {
  return "[" + join(shape) + "]";
}

}  // namespace packlane
