// An f16 scale, then 128 bits in order. value = scale * (2 * bit - 1)
#include "formats/fields.h"

namespace packlane::formats {

Format q1_0() {
  return scaled_format("Q1_0", 41, 128, 1, {{2, 2}, {16, 4}}, [](const Blocks& blocks) {
    return ScaledCodes{2 * split_bits(blocks.bytes(2, 16), 1, 8, 1) - 1, blocks.half(0)};
  });
}

}  // namespace packlane::formats
