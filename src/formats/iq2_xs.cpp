// An f16 scale; for each 8 elements 16 bits, of which the low 9 pick a vector and the others are
// signs; for each 16 elements a 4-bit multiplier.
#include "formats/lookups.h"

namespace packlane::formats {

Format iq2_xs() {
  return block_format("IQ2_XS", 17, 256, 2, {{2, 2}, {64, 4}, {8, 4}}, [](const Blocks& blocks) {
    const Tensor codes = blocks.integers(2, 32, 2);
    const Tensor multipliers = split_bits(blocks.bytes(66, 8), 4, 2, 1);
    return centred_scales(blocks, multipliers, 0.25) *
           look_up_vectors(codebooks::kIq2Xs, codes & 511) * even_signs(codes >> 9);
  });
}

}  // namespace packlane::formats
