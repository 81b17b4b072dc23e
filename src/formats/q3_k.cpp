// 32 bytes of high bits and 64 of low bit pairs, which both lie 32 apart; for each 16 elements a
// 6-bit multiplier, as 8 bytes of nibbles and 4 of bit pairs; an f16 scale. value = scale *
// (multiplier - 32) * (code - 4)
#include "formats/fields.h"

namespace packlane::formats {

Format q3_k() {
  return block_format("Q3_K", 11, 256, 3, {{32, 4}, {64, 4}, {12, 4}, {2, 2}},
                      [](const Blocks& blocks) {
                        const Tensor high = split_bits(blocks.bytes(0, 32), 1, 8, 32);
                        const Tensor low = split_bits(blocks.bytes(32, 64), 2, 4, 32);
                        const Tensor multipliers = split_bits(blocks.bytes(96, 8), 4, 2, 8) |
                                                   (split_bits(blocks.bytes(104, 4), 2, 4, 4) << 4);
                        const Tensor scales = blocks.half(108) * as_floats(multipliers - 32);
                        return spread(scales, 256) * as_floats((low | (high << 2)) - 4);
                      });
}

}  // namespace packlane::formats
