// A 16-byte header of scales and minima, then 256 nibbles. The halves of a byte lie 32 apart.
#include "formats/fields.h"
#include "formats/fitting.h"

namespace packlane::formats {
namespace {

void pack_q4_k(const FittedBlock& fitted, BlockWriter block) {
  pack_k_scales(fitted, block);
  block.join_bits(16, fitted.codes, 0, 4, 2, 32);
}

}  // namespace

Format q4_k() {
  const Format format =
      block_format("Q4_K", 12, 256, 4, {{4, 2}, {12, 4}, {128, 4}}, [](const Blocks& blocks) {
        return apply_k_scales(blocks, split_bits(blocks.bytes(16, 128), 4, 2, 32));
      });
  return with_encoder(format, {.levels = {0, 15}, .multipliers = {0, 63}, .has_offset = true},
                      pack_q4_k, "Q5_0");
}

}  // namespace packlane::formats
