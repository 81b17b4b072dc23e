// An f16 scale, an f16 minimum, then 32 codes of 5 bits. value = scale * code + minimum
#include "formats/fields.h"

namespace packlane::formats {

Format q5_1() {
  return block_format("Q5_1", 7, 32, 5, {{4, 2}, {4, 4}, {16, 4}}, [](const Blocks& blocks) {
    return blocks.half(0) * as_floats(five_bit_codes(blocks, 4)) + blocks.half(2);
  });
}

}  // namespace packlane::formats
