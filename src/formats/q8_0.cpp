// An f16 scale, then 32 signed bytes. value = scale * code
#include "formats/fields.h"

namespace packlane::formats {

Format q8_0() {
  return scaled_format("Q8_0", 8, 32, 8, {{2, 2}, {32, 4}}, [](const Blocks& blocks) {
    return ScaledCodes{blocks.signed_bytes(2, 32), blocks.half(0)};
  });
}

}  // namespace packlane::formats
