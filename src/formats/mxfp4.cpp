// An exponent byte, then 32 E2M1 floats as nibbles. value = 2^(exponent - 127) * float
#include "formats/lookups.h"

namespace packlane::formats {

Format mxfp4() {
  return block_format("MXFP4", 39, 32, 4, {{1, 1}, {16, 4}}, [](const Blocks& blocks) {
    // The levels are doubled, so the scale is halved. Its two smallest values are subnormal.
    const Tensor exponent = blocks.bytes(0, 1);
    const Tensor bits = select(less(exponent, 2), (exponent + 1) << 21, (exponent - 1) << 23);
    return bitcast(bits, DType::kF32) *
           look_up_levels(codebooks::kFp4Levels, split_nibbles(blocks, 1));
  });
}

}  // namespace packlane::formats
