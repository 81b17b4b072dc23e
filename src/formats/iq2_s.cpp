// An f16 scale; the low bytes of 32 indices, which pick vectors of 8; 256 sign bits; the high bit
// pairs of the indices; for each 16 elements a 4-bit multiplier.
#include "formats/lookups.h"

namespace packlane::formats {

Format iq2_s() {
  return block_format("IQ2_S", 22, 256, 2, {{2, 2}, {64, 4}, {16, 4}}, [](const Blocks& blocks) {
    const Tensor indices = blocks.bytes(2, 32) | (split_bits(blocks.bytes(66, 8), 2, 4, 1) << 8);
    const Tensor multipliers = split_bits(blocks.bytes(74, 8), 4, 2, 1);
    return centred_scales(blocks, multipliers, 0.25) * look_up_vectors(codebooks::kIq2S, indices) *
           signs_of_bytes(blocks.bytes(34, 32));
  });
}

}  // namespace packlane::formats
