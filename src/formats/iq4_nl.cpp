// An f16 scale, then 32 nibbles that pick uneven levels. value = scale * level
#include "formats/fitting.h"
#include "formats/lookups.h"

namespace packlane::formats {

Format iq4_nl() {
  const Format format =
      block_format("IQ4_NL", 20, 32, 4, {{2, 2}, {16, 4}}, [](const Blocks& blocks) {
        return blocks.half(0) * look_up_levels(codebooks::kIq4Levels, split_nibbles(blocks, 2));
      });
  return with_encoder(format, {.table = codebooks::kIq4Levels}, pack_scaled_nibbles);
}

}  // namespace packlane::formats
