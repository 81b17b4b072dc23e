// An f16 scale, an f16 minimum, then 32 nibbles. value = scale * code + minimum
#include "formats/fields.h"
#include "formats/fitting.h"

namespace packlane::formats {
namespace {

void pack_q4_1(const FittedBlock& fitted, BlockWriter block) {
  block.half(0, fitted.scale);
  block.half(2, fitted.offset);
  block.join_bits(4, fitted.codes, 0, 4, 2, 16);
}

}  // namespace

Format q4_1() {
  const Format format = block_format("Q4_1", 3, 32, 4, {{4, 2}, {16, 4}}, [](const Blocks& blocks) {
    return blocks.half(0) * as_floats(split_nibbles(blocks, 4)) + blocks.half(2);
  });
  return with_encoder(format, {.levels = {0, 15}, .has_offset = true}, pack_q4_1);
}

}  // namespace packlane::formats
