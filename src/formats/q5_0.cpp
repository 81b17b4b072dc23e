// An f16 scale, then 32 codes of 5 bits. value = scale * (code - 16)
#include "formats/fields.h"
#include "formats/fitting.h"

namespace packlane::formats {
namespace {

void pack_q5_0(const FittedBlock& fitted, BlockWriter block) {
  block.half(0, fitted.scale);
  pack_five_bit_codes(fitted, block, 2);
}

}  // namespace

Format q5_0() {
  const Format format =
      scaled_format("Q5_0", 6, 32, 5, {{2, 2}, {4, 4}, {16, 4}}, [](const Blocks& blocks) {
        return ScaledCodes{five_bit_codes(blocks, 2) - 16, blocks.half(0)};
      });
  return with_encoder(format, {.levels = {-16, 15}}, pack_q5_0);
}

}  // namespace packlane::formats
