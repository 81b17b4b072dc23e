// 64 bytes of bit pairs, which lie 32 apart, then an f16 scale. value = scale * (code - 1)
#include "formats/fields.h"

namespace packlane::formats {

Format tq2_0() {
  return scaled_format("TQ2_0", 35, 256, 2, {{64, 4}, {2, 2}}, [](const Blocks& blocks) {
    return ScaledCodes{split_bits(blocks.bytes(0, 64), 2, 4, 32) - 1, blocks.half(64)};
  });
}

}  // namespace packlane::formats
