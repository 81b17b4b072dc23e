// An f32 scale, 256 signed bytes, and 16 sums of them. ggml uses it only for activations.
#include "formats/fields.h"

namespace packlane::formats {

Format q8_k() {
  return scaled_format("Q8_K", 15, 256, 8, {{4, 4}, {256, 4}, {32, 4}}, [](const Blocks& blocks) {
    return ScaledCodes{blocks.signed_bytes(4, 256), bitcast(blocks.integers(0, 1, 4), DType::kF32)};
  });
}

}  // namespace packlane::formats
