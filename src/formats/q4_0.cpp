// An f16 scale, then 32 nibbles. value = scale * (code - 8)
#include "formats/fields.h"
#include "formats/fitting.h"

namespace packlane::formats {
namespace {

/// The value of the largest magnitude gets the code 0, and the others the nearest one.
Tensor encode_q4_0(const Tensor& values) {
  const Tensor highest = reduce_max(values, {1}, true);
  const Tensor lowest = reduce_min(values, {1}, true);
  const Tensor scales = select(greater(-lowest, highest), lowest, highest) / -8;
  const Tensor steps = values / select(equal(scales, 0), 1, scales);
  const Tensor codes = minimum(cast(steps + 8.5, DType::kI32), 15);
  const Tensor nibbles = slice(codes, 1, 0, 16) | (slice(codes, 1, 16, 32) << 4);
  return cast(concat({half_bytes(scales), nibbles}, 1), DType::kI8);
}

}  // namespace

Format q4_0() {
  Format format = scaled_format("Q4_0", 2, 32, 4, {{2, 2}, {16, 4}}, [](const Blocks& blocks) {
    return ScaledCodes{split_nibbles(blocks, 2) - 8, blocks.half(0)};
  });
  format.encode = encode_q4_0;
  return with_encoder(format, {.levels = {-8, 7}}, pack_scaled_nibbles);
}

}  // namespace packlane::formats
