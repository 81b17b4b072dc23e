// A 16-byte header of scales and minima, then 256 nibbles. The halves of a byte lie 32 apart.
#include "formats/fields.h"

namespace packlane::formats {

Format q4_k() {
  return block_format("Q4_K", 12, 256, 4, {{4, 2}, {12, 4}, {128, 4}}, [](const Blocks& blocks) {
    return apply_k_scales(blocks, split_bits(blocks.bytes(16, 128), 4, 2, 32));
  });
}

}  // namespace packlane::formats
