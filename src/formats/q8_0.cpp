// An f16 scale, then 32 signed bytes. value = scale * code
#include "formats/fields.h"

namespace packlane::formats {
namespace {

/// The largest value of a block gets the code 127 or -127, and the others the nearest one.
Tensor encode_q8_0(const Tensor& values) {
  const Tensor scales = reduce_max(abs(values), {1}, true) / 127;
  const Tensor codes = round(values / select(equal(scales, 0), 1, scales));
  return cast(concat({half_bytes(scales), cast(codes, DType::kI32)}, 1), DType::kI8);
}

}  // namespace

Format q8_0() {
  Format format = scaled_format("Q8_0", 8, 32, 8, {{2, 2}, {32, 4}}, [](const Blocks& blocks) {
    return ScaledCodes{blocks.signed_bytes(2, 32), blocks.half(0)};
  });
  format.encode = encode_q8_0;
  return format;
}

}  // namespace packlane::formats
