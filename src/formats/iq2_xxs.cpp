// An f16 scale, then two words for each 32 elements. The first has 4 bytes that pick vectors of 8.
// The second has 7 sign bits for each vector, and a 4-bit multiplier at the top.
#include "formats/lookups.h"

namespace packlane::formats {

Format iq2_xxs() {
  return block_format("IQ2_XXS", 16, 256, 2, {{2, 2}, {64, 4}}, [](const Blocks& blocks) {
    const Tensor pairs = reshape(blocks.integers(2, 16, 4), {-1, 8, 2});
    const Tensor indices = split_bits(squeeze(slice(pairs, 2, 0, 1), 2), 8, 4, 1);
    const Tensor extras = squeeze(slice(pairs, 2, 1, 2), 2);
    return centred_scales(blocks, extras >> 28, 0.25) *
           look_up_vectors(codebooks::kIq2Xxs, indices) * even_signs(split_bits(extras, 7, 4, 1));
  });
}

}  // namespace packlane::formats
