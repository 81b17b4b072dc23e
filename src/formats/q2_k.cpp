// For each 16 elements a byte with a 4-bit multiplier of the scale and, above it, one of the
// minimum; 64 bytes of bit pairs, which lie 32 apart; an f16 scale; an f16 minimum.
#include "formats/fields.h"

namespace packlane::formats {

Format q2_k() {
  return block_format("Q2_K", 10, 256, 2, {{16, 4}, {64, 4}, {4, 2}}, [](const Blocks& blocks) {
    const Tensor multipliers = blocks.bytes(0, 16);
    const Tensor scales = blocks.half(80) * as_floats(multipliers & 15);
    const Tensor minima = blocks.half(82) * as_floats(multipliers >> 4);
    const Tensor codes = split_bits(blocks.bytes(16, 64), 2, 4, 32);
    return spread(scales, 256) * as_floats(codes) - spread(minima, 256);
  });
}

}  // namespace packlane::formats
