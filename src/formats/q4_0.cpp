// An f16 scale, then 32 nibbles. value = scale * (code - 8)
#include "formats/fields.h"

namespace packlane::formats {

Format q4_0() {
  return scaled_format("Q4_0", 2, 32, 4, {{2, 2}, {16, 4}}, [](const Blocks& blocks) {
    return ScaledCodes{split_nibbles(blocks, 2) - 8, blocks.half(0)};
  });
}

}  // namespace packlane::formats
