// Four bit pairs in each byte, in order, and after the last byte one f32 scale for the whole
// tensor. value = scale * (code - 1). The code 3 is invalid.
#include "base/text.h"
#include "formats/fields.h"

namespace packlane::formats {
namespace {

ScaledCodes split_ternary(const Blocks& blocks) {
  const Blocks trailer = {blocks.trailer.value(), blocks.encoding};
  return {split_bits(blocks.bytes(0, 1), 2, 4, 1) - 1,
          bitcast(trailer.integers(0, 1, 4), DType::kF32)};
}

/// Magnitudes up to 0.7 times their mean become zero, and the scale is the mean of the others.
Tensor encode_ternary(const Tensor& values) {
  const Tensor sizes = abs(values);
  const Tensor kept = as_floats(greater(sizes, reduce_mean(sizes, {0, 1}) * 0.7));
  // Averaging the distances from the peak is exact for values that are ternary already.
  const Tensor peak = reduce_max(sizes, {0, 1});
  const Tensor scale =
      peak - reduce_sum((peak - sizes) * kept, {0, 1}) / maximum(reduce_sum(kept, {0, 1}), 1);

  const Tensor codes = cast(select(less(values, 0), -kept, kept), DType::kI32) + 1;
  const Tensor bytes = reduce_sum(codes << (iota(4) * 2), {1});
  const Tensor trailer = bitcast(scale, DType::kI32) >> (iota(4) * 8);
  return cast(concat({bytes, trailer}, 0), DType::kI8);
}

void refuse_code_3(std::span<const std::byte> blocks) {
  for (size_t offset = 0; offset < blocks.size(); ++offset) {
    if ((blocks[offset] & (blocks[offset] >> 1) & std::byte{0x55}) != std::byte{0}) {
      fail("byte ", offset, " of a TernaryPacked tensor holds the invalid code 3");
    }
  }
}

}  // namespace

Format ternarypacked() {
  return {.name = "TernaryPacked",
          .encoding = TensorEncoding::ternary_packed(),
          .decode =
              [](const Blocks& blocks) {
                const ScaledCodes parts = split_ternary(blocks);
                return as_floats(parts.codes) * parts.scales;
              },
          .scaled_codes = split_ternary,
          .encode = encode_ternary,
          .validate = refuse_code_3};
}

}  // namespace packlane::formats
