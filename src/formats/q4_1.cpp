// An f16 scale, an f16 minimum, then 32 nibbles. value = scale * code + minimum
#include "formats/fields.h"

namespace packlane::formats {

Format q4_1() {
  return block_format("Q4_1", 3, 32, 4, {{4, 2}, {16, 4}}, [](const Blocks& blocks) {
    return blocks.half(0) * as_floats(split_nibbles(blocks, 4)) + blocks.half(2);
  });
}

}  // namespace packlane::formats
