// IEEE 754 single precision.
#include "formats/fields.h"

namespace packlane::formats {

Format f32() {
  return dense_format("F32", 0, DType::kF32);
}

}  // namespace packlane::formats
