// An f16 scale, an f16 minimum, then 32 codes of 5 bits. value = scale * code + minimum
#include "formats/fields.h"
#include "formats/fitting.h"

namespace packlane::formats {
namespace {

void pack_q5_1(const FittedBlock& fitted, BlockWriter block) {
  block.half(0, fitted.scale);
  block.half(2, fitted.offset);
  pack_five_bit_codes(fitted, block, 4);
}

}  // namespace

Format q5_1() {
  const Format format =
      block_format("Q5_1", 7, 32, 5, {{4, 2}, {4, 4}, {16, 4}}, [](const Blocks& blocks) {
        return blocks.half(0) * as_floats(five_bit_codes(blocks, 4)) + blocks.half(2);
      });
  return with_encoder(format, {.levels = {0, 31}, .has_offset = true}, pack_q5_1);
}

}  // namespace packlane::formats
