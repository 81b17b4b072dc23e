// An f16 scale; the low bytes of 32 indices, which pick vectors of 8; for each 32 elements 16 bits:
// the 3 high bits of each index, a 3-bit multiplier, and the direction of the shift.
#include "formats/lookups.h"

namespace packlane::formats {

Format iq1_s() {
  return block_format("IQ1_S", 19, 256, 1, {{2, 2}, {32, 4}, {16, 4}}, [](const Blocks& blocks) {
    const Tensor extras = blocks.integers(34, 8, 2);
    const Tensor indices = blocks.bytes(2, 32) | (split_bits(extras, 3, 4, 1) << 8);
    return shifted_ternary_vectors(indices, extras >> 15, blocks.half(0), (extras >> 12) & 7);
  });
}

}  // namespace packlane::formats
