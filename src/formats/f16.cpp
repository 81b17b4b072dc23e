// IEEE 754 half precision.
#include "formats/fields.h"

namespace packlane::formats {

Format f16() {
  return dense_format("F16", 1, DType::kF16);
}

}  // namespace packlane::formats
