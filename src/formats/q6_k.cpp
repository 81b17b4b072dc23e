// 128 bytes of low nibbles, which lie 64 apart; 64 bytes of high bit pairs, which lie 32 apart; a
// signed byte for each 16 elements; an f16 scale. value = scale * byte * (code - 32)
#include "formats/fields.h"

namespace packlane::formats {

Format q6_k() {
  return block_format(
      "Q6_K", 14, 256, 6, {{128, 4}, {64, 4}, {16, 4}, {2, 2}}, [](const Blocks& blocks) {
        const Tensor low = split_bits(blocks.bytes(0, 128), 4, 2, 64);
        const Tensor high = split_bits(blocks.bytes(128, 64), 2, 4, 32);
        const Tensor scales = blocks.half(208) * as_floats(blocks.signed_bytes(192, 16));
        return spread(scales, 256) * as_floats((low | (high << 4)) - 32);
      });
}

}  // namespace packlane::formats
