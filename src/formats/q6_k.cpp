// 128 bytes of low nibbles, which lie 64 apart; 64 bytes of high bit pairs, which lie 32 apart; a
// signed byte for each 16 elements; an f16 scale. value = scale * byte * (code - 32)
#include "formats/fields.h"
#include "formats/fitting.h"

namespace packlane::formats {
namespace {

void pack_q6_k(const FittedBlock& fitted, BlockWriter block) {
  block.join_bits(0, fitted.codes, 0, 4, 2, 64);
  block.join_bits(128, fitted.codes, 4, 2, 4, 32);
  for (int i = 0; i < 16; ++i) {
    block.byte(192 + i, fitted.multipliers[i] - 128);
  }
  block.half(208, fitted.scale);
}

}  // namespace

Format q6_k() {
  const Format format = block_format(
      "Q6_K", 14, 256, 6, {{128, 4}, {64, 4}, {16, 4}, {2, 2}}, [](const Blocks& blocks) {
        const Tensor low = split_bits(blocks.bytes(0, 128), 4, 2, 64);
        const Tensor high = split_bits(blocks.bytes(128, 64), 2, 4, 32);
        const Tensor scales = blocks.half(208) * as_floats(blocks.signed_bytes(192, 16));
        return spread(scales, 256) * as_floats((low | (high << 4)) - 32);
      });
  return with_encoder(format, {.levels = {-32, 31}, .group_size = 16, .multipliers = {-128, 127}},
                      pack_q6_k, "Q8_0");
}

}  // namespace packlane::formats
