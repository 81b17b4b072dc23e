// Q4_K with 32 bytes after the header: bit g of byte j is the fifth bit of element 32g + j.
#include "formats/fields.h"
#include "formats/fitting.h"

namespace packlane::formats {
namespace {

void pack_q5_k(const FittedBlock& fitted, BlockWriter block) {
  pack_k_scales(fitted, block);
  block.join_bits(16, fitted.codes, 4, 1, 8, 32);
  block.join_bits(48, fitted.codes, 0, 4, 2, 32);
}

}  // namespace

Format q5_k() {
  const Format format = block_format(
      "Q5_K", 13, 256, 5, {{4, 2}, {12, 4}, {32, 4}, {128, 4}}, [](const Blocks& blocks) {
        const Tensor low = split_bits(blocks.bytes(48, 128), 4, 2, 32);
        const Tensor high = split_bits(blocks.bytes(16, 32), 1, 8, 32);
        return apply_k_scales(blocks, low | (high << 4));
      });
  return with_encoder(format, {.levels = {0, 31}, .multipliers = {0, 63}, .has_offset = true},
                      pack_q5_k, "Q5_1");
}

}  // namespace packlane::formats
