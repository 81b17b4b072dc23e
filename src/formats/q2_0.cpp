// An f16 scale, then 64 bit pairs in order. value = scale * (code - 1)
#include "formats/fields.h"

namespace packlane::formats {

Format q2_0() {
  return scaled_format("Q2_0", 42, 64, 2, {{2, 2}, {16, 4}}, [](const Blocks& blocks) {
    return ScaledCodes{split_bits(blocks.bytes(2, 16), 2, 4, 1) - 1, blocks.half(0)};
  });
}

}  // namespace packlane::formats
