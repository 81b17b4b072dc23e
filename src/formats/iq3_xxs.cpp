// An f16 scale; 64 bytes that pick vectors of 4; for each 32 elements a word with 7 sign bits for
// each 8, and a 4-bit multiplier at the top.
#include "formats/lookups.h"

namespace packlane::formats {

Format iq3_xxs() {
  return block_format("IQ3_XXS", 18, 256, 3, {{2, 2}, {64, 4}, {32, 4}}, [](const Blocks& blocks) {
    const Tensor extras = blocks.integers(66, 8, 4);
    return centred_scales(blocks, extras >> 28, 0.5) *
           look_up_vectors(codebooks::kIq3Xxs, blocks.bytes(2, 64)) *
           even_signs(split_bits(extras, 7, 4, 1));
  });
}

}  // namespace packlane::formats
