// A float of 8 bits: a sign, 4 bits of exponent and 3 of fraction. It has NaN but no infinity.
#include "formats/fields.h"

namespace packlane::formats {

Format f8_e4m3() {
  return block_format("F8_E4M3", 43, 1, 8, {{1, 1}}, [](const Blocks& blocks) {
    constexpr int kNanBits = 0x7fc00000;
    const Tensor bytes = blocks.bytes(0, 1);
    const Tensor bits = bitcast(e4m3_magnitudes(bytes), DType::kI32) | ((bytes >> 7) << 31);
    return bitcast(select(equal(bytes & 0x7f, 0x7f), kNanBits, bits), DType::kF32);
  });
}

}  // namespace packlane::formats
