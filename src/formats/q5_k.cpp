// Q4_K with 32 bytes after the header: bit g of byte j is the fifth bit of element 32g + j.
#include "formats/fields.h"

namespace packlane::formats {

Format q5_k() {
  return block_format("Q5_K", 13, 256, 5, {{4, 2}, {12, 4}, {32, 4}, {128, 4}},
                      [](const Blocks& blocks) {
                        const Tensor low = split_bits(blocks.bytes(48, 128), 4, 2, 32);
                        const Tensor high = split_bits(blocks.bytes(16, 32), 1, 8, 32);
                        return apply_k_scales(blocks, low | (high << 4));
                      });
}

}  // namespace packlane::formats
