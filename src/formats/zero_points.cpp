#include "formats/zero_points.h"

#include <algorithm>
#include <cstring>

#include "base/small_floats.h"
#include "base/text.h"
#include "formats/fields.h"
#include "formats/fitting.h"

namespace packlane::formats {

Format zero_point_format(const std::string& name, int bits) {
  const int64_t code_bytes = int64_t{4} * bits;
  return {.name = name,
          .encoding = TensorEncoding::blocks(name, 32, bits, {{4, 4}, {code_bytes, 4}, {1, 1}}),
          .decode = [=](const Blocks& blocks) {
            // Centred, 8-bit codes fit the signed bytes that a GPU multiplies.
            const int centre = bits == 8 ? 128 : 0;
            const Tensor codes = bits == 8 ? blocks.signed_bytes(4, 32) : split_nibbles(blocks, 4);
            const Tensor zero_points = blocks.bytes(4 + code_bytes, 1) - centre;
            return bitcast(blocks.integers(0, 1, 4), DType::kF32) *
                   (as_floats(codes) - as_floats(zero_points));
          }};
}

Tensor pack_integers(const Shape& shape, int bits, std::span<const uint8_t> codes,
                     std::span<const float> scales, std::span<const uint8_t> zero_points) {
  if ((bits != 4 && bits != 8) || std::ssize(codes) != element_count(shape) ||
      codes.size() != 32 * scales.size() || scales.size() != zero_points.size()) {
    fail("codes of 4 or 8 bits need a scale and a zero point for each 32");
  }
  const bool is_centred =
      std::ranges::count(zero_points, 1 << (bits - 1)) == std::ssize(zero_points) &&
      std::ranges::all_of(scales, [](float one) { return static_cast<float>(Half(one)) == one; });
  const TensorEncoding encoding = find_encoding(text("Q", bits, is_centred ? "_0" : "_Z"));
  const int64_t size = encoding.block_bytes();
  const int64_t first_code = is_centred ? 2 : 4;
  std::vector<std::byte> bytes(stored_byte_count(shape, encoding));
  std::array<int, 32> group = {};
  for (int64_t i = 0; i < std::ssize(scales); ++i) {
    const BlockWriter block({&bytes[i * size], static_cast<size_t>(size)});
    if (is_centred) {
      block.half(0, scales[i]);
    } else {
      std::memcpy(&bytes[i * size], &scales[i], sizeof(float));
      block.byte(size - 1, zero_points[i]);
    }
    std::ranges::transform(codes.subspan(32 * i, 32), group.begin(),
                           [bits](int code) { return bits == 8 ? code ^ 128 : code; });
    block.join_bits(first_code, group, 0, bits, 8 / bits, 16);
  }
  return Tensor(TensorData(shape, encoding, SharedBytes::own(std::move(bytes))));
}

}  // namespace packlane::formats
