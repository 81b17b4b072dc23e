// An f16 scale; for each 32 elements a 6-bit multiplier, as 2 bytes of high bit pairs and 4 of
// nibbles; 8 groups of nibbles as in IQ4_NL. value = scale * (multiplier - 32) * level
#include "formats/fitting.h"
#include "formats/lookups.h"

namespace packlane::formats {
namespace {

void pack_iq4_xs(const FittedBlock& fitted, BlockWriter block) {
  block.half(0, fitted.scale);
  block.join_bits(2, fitted.multipliers, 4, 2, 4, 1);
  block.join_bits(4, fitted.multipliers, 0, 4, 2, 1);
  block.join_bits(8, fitted.codes, 0, 4, 2, 16);
}

}  // namespace

Format iq4_xs() {
  const Format format =
      block_format("IQ4_XS", 23, 256, 4, {{4, 2}, {4, 4}, {128, 4}}, [](const Blocks& blocks) {
        const Tensor multipliers = split_bits(blocks.bytes(4, 4), 4, 2, 1) |
                                   (split_bits(blocks.bytes(2, 2), 2, 4, 1) << 4);
        const Tensor scales = blocks.half(0) * as_floats(multipliers - 32);
        const Tensor codes = split_bits(blocks.bytes(8, 128), 4, 2, 16);
        return spread(scales, 256) * look_up_levels(codebooks::kIq4Levels, codes);
      });
  return with_encoder(format, {.table = codebooks::kIq4Levels, .multipliers = {-32, 31}},
                      pack_iq4_xs, "IQ4_NL");
}

}  // namespace packlane::formats
