// An f16 scale, then 32 codes of 5 bits. value = scale * (code - 16)
#include "formats/fields.h"

namespace packlane::formats {

Format q5_0() {
  return scaled_format("Q5_0", 6, 32, 5, {{2, 2}, {4, 4}, {16, 4}}, [](const Blocks& blocks) {
    return ScaledCodes{five_bit_codes(blocks, 2) - 16, blocks.half(0)};
  });
}

}  // namespace packlane::formats
