// For each 16 elements an unsigned E4M3 scale, then 64 E2M1 floats as nibbles, which lie 8 apart.
#include "formats/lookups.h"

namespace packlane::formats {

Format nvfp4() {
  return block_format("NVFP4", 40, 64, 4, {{4, 4}, {32, 4}}, [](const Blocks& blocks) {
    // The levels are doubled, so the scales are halved. ggml reads the byte of NaN as zero.
    const Tensor bytes = blocks.bytes(0, 4);
    const Tensor scales = e4m3_magnitudes(select(equal(bytes, 0x7f), 0, bytes)) * 0.5;
    const Tensor codes = split_bits(blocks.bytes(4, 32), 4, 2, 8);
    return spread(scales, 64) * look_up_levels(codebooks::kFp4Levels, codes);
  });
}

}  // namespace packlane::formats
