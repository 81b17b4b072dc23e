// An f16 scale; the low bytes of 64 indices, which pick vectors of 4; their ninth bits; 256 sign
// bits; for each 32 elements a 4-bit multiplier.
#include "formats/lookups.h"

namespace packlane::formats {

Format iq3_s() {
  return block_format(
      "IQ3_S", 21, 256, 3, {{2, 2}, {64, 4}, {8, 4}, {32, 4}, {4, 4}}, [](const Blocks& blocks) {
        const Tensor indices =
            blocks.bytes(2, 64) | (split_bits(blocks.bytes(66, 8), 1, 8, 1) << 8);
        const Tensor multipliers = split_bits(blocks.bytes(106, 4), 4, 2, 1);
        return centred_scales(blocks, multipliers, 2) * look_up_vectors(codebooks::kIq3S, indices) *
               signs_of_bytes(blocks.bytes(74, 32));
      });
}

}  // namespace packlane::formats
