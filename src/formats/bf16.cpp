// The upper 16 bits of an f32.
#include "formats/fields.h"

namespace packlane::formats {

Format bf16() {
  return dense_format("BF16", 30, DType::kBF16);
}

}  // namespace packlane::formats
