// Q8_0 with the f16 sum of the values after the scale. ggml uses it only for activations.
#include "formats/fields.h"

namespace packlane::formats {

Format q8_1() {
  return scaled_format("Q8_1", 9, 32, 8, {{4, 2}, {32, 4}}, [](const Blocks& blocks) {
    return ScaledCodes{blocks.signed_bytes(4, 32), blocks.half(0)};
  });
}

}  // namespace packlane::formats
