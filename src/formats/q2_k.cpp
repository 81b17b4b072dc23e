// For each 16 elements a byte with a 4-bit multiplier of the scale and, above it, one of the
// minimum; 64 bytes of bit pairs, which lie 32 apart; an f16 scale; an f16 minimum.
#include "formats/fields.h"
#include "formats/fitting.h"

namespace packlane::formats {
namespace {

void pack_q2_k(const FittedBlock& fitted, BlockWriter block) {
  for (int i = 0; i < 16; ++i) {
    block.byte(i, fitted.multipliers[i] | (fitted.offset_multipliers[i] << 4));
  }
  block.join_bits(16, fitted.codes, 0, 2, 4, 32);
  block.half(80, fitted.scale);
  block.half(82, -fitted.offset);
}

}  // namespace

Format q2_k() {
  const Format format =
      block_format("Q2_K", 10, 256, 2, {{16, 4}, {64, 4}, {4, 2}}, [](const Blocks& blocks) {
        const Tensor multipliers = blocks.bytes(0, 16);
        const Tensor scales = blocks.half(80) * as_floats(multipliers & 15);
        const Tensor minima = blocks.half(82) * as_floats(multipliers >> 4);
        const Tensor codes = split_bits(blocks.bytes(16, 64), 2, 4, 32);
        return spread(scales, 256) * as_floats(codes) - spread(minima, 256);
      });
  // With only four levels, the usual floor would clip the largest values too far.
  return with_encoder(format,
                      {.levels = {0, 3},
                       .group_size = 16,
                       .multipliers = {0, 15},
                       .has_offset = true,
                       .weight_floor = 0.1F},
                      pack_q2_k, "Q4_0");
}

}  // namespace packlane::formats
