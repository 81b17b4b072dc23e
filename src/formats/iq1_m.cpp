// The low bytes of 32 indices, which pick vectors of 8; for each a nibble with its 3 high bits and
// the direction of the shift; for each 64 elements 16 bits: four 3-bit multipliers, and a quarter
// of the f16 scale.
#include "formats/lookups.h"

namespace packlane::formats {

Format iq1_m() {
  return block_format("IQ1_M", 29, 256, 1, {{32, 4}, {16, 4}, {8, 4}}, [](const Blocks& blocks) {
    const Tensor nibbles = split_bits(blocks.bytes(32, 16), 4, 2, 1);
    const Tensor indices = blocks.bytes(0, 32) | ((nibbles & 7) << 8);
    const Tensor extras = blocks.integers(48, 4, 2);
    Tensor bits = slice(extras, 1, 0, 1) >> 12;
    for (int quarter = 1; quarter < 4; ++quarter) {
      bits = bits | ((slice(extras, 1, quarter, quarter + 1) >> 12) << (4 * quarter));
    }
    const Tensor scale = as_floats(bitcast(cast(bits, DType::kI16), DType::kF16));
    return shifted_ternary_vectors(indices, nibbles >> 3, scale, split_bits(extras, 3, 4, 1));
  });
}

}  // namespace packlane::formats
