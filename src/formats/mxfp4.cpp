// An exponent byte, then 32 E2M1 floats as nibbles. value = 2^(exponent - 127) * float
#include <cmath>

#include "formats/fitting.h"
#include "formats/lookups.h"

namespace packlane::formats {
namespace {

void pack_mxfp4(const FittedBlock& fitted, BlockWriter block) {
  block.byte(0, static_cast<int>(std::lround(std::log2(fitted.scale))) + 128);
  block.join_bits(1, fitted.codes, 0, 4, 2, 16);
}

}  // namespace

Format mxfp4() {
  const Format format =
      block_format("MXFP4", 39, 32, 4, {{1, 1}, {16, 4}}, [](const Blocks& blocks) {
        // The levels are doubled, so the scale is halved. Its two smallest values are subnormal.
        const Tensor exponent = blocks.bytes(0, 1);
        const Tensor bits = select(less(exponent, 2), (exponent + 1) << 21, (exponent - 1) << 23);
        return bitcast(bits, DType::kF32) *
               look_up_levels(codebooks::kFp4Levels, split_nibbles(blocks, 1));
      });
  return with_encoder(format, {.table = codebooks::kFp4Levels, .has_power_of_two_scale = true},
                      pack_mxfp4);
}

}  // namespace packlane::formats
