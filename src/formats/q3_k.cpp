// 32 bytes of high bits and 64 of low bit pairs, which both lie 32 apart; for each 16 elements a
// 6-bit multiplier, as 8 bytes of nibbles and 4 of bit pairs; an f16 scale. value = scale *
// (multiplier - 32) * (code - 4)
#include "formats/fields.h"
#include "formats/fitting.h"

namespace packlane::formats {
namespace {

void pack_q3_k(const FittedBlock& fitted, BlockWriter block) {
  block.join_bits(0, fitted.codes, 2, 1, 8, 32);
  block.join_bits(32, fitted.codes, 0, 2, 4, 32);
  block.join_bits(96, fitted.multipliers, 0, 4, 2, 8);
  block.join_bits(104, fitted.multipliers, 4, 2, 4, 4);
  block.half(108, fitted.scale);
}

}  // namespace

Format q3_k() {
  const Format format = block_format(
      "Q3_K", 11, 256, 3, {{32, 4}, {64, 4}, {12, 4}, {2, 2}}, [](const Blocks& blocks) {
        const Tensor high = split_bits(blocks.bytes(0, 32), 1, 8, 32);
        const Tensor low = split_bits(blocks.bytes(32, 64), 2, 4, 32);
        const Tensor multipliers = split_bits(blocks.bytes(96, 8), 4, 2, 8) |
                                   (split_bits(blocks.bytes(104, 4), 2, 4, 4) << 4);
        const Tensor scales = blocks.half(108) * as_floats(multipliers - 32);
        return spread(scales, 256) * as_floats((low | (high << 2)) - 4);
      });
  return with_encoder(format, {.levels = {-4, 3}, .group_size = 16, .multipliers = {-32, 31}},
                      pack_q3_k, "Q4_0");
}

}  // namespace packlane::formats
