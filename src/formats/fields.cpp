#include "formats/fields.h"

#include <utility>

namespace packlane::formats {

Format dense_format(std::string name, int ggml_id, DType dtype) {
  return {.name = std::move(name),
          .ggml_id = ggml_id,
          .encoding = TensorEncoding::dense(size_of(dtype)),
          .dtype = dtype};
}

Format block_format(const std::string& name, int ggml_id, int64_t block_elements, int64_t bits,
                    std::vector<BlockField> fields, std::function<Tensor(const Blocks&)> decode) {
  return {.name = name,
          .ggml_id = ggml_id,
          .encoding = TensorEncoding::blocks(name, block_elements, bits, std::move(fields)),
          .decode = std::move(decode)};
}

Format scaled_format(const std::string& name, int ggml_id, int64_t block_elements, int64_t bits,
                     std::vector<BlockField> fields, ScaledCodes (*split)(const Blocks&)) {
  Format format = block_format(name, ggml_id, block_elements, bits, std::move(fields),
                               [split](const Blocks& blocks) {
                                 const ScaledCodes parts = split(blocks);
                                 return as_floats(parts.codes) * parts.scales;
                               });
  format.scaled_codes = split;
  return format;
}

Tensor as_floats(const Tensor& codes) {
  return cast(codes, DType::kF32);
}

Tensor e4m3_magnitudes(const Tensor& bytes) {
  const Tensor bits = bytes & 0x7f;
  const Tensor normal = bitcast((bits << 20) + ((127 - 7) << 23), DType::kF32);
  return select(less(bits, 8), as_floats(bits) * 0x1p-9, normal);
}

Tensor split_nibbles(const Blocks& blocks, int64_t offset) {
  return split_bits(blocks.bytes(offset, 16), 4, 2, 16);
}

Tensor five_bit_codes(const Blocks& blocks, int64_t offset) {
  return split_nibbles(blocks, offset + 4) | (split_bits(blocks.bytes(offset, 4), 1, 8, 1) << 4);
}

Tensor apply_k_scales(const Blocks& blocks, const Tensor& codes) {
  const auto multipliers = [&blocks](int64_t offset, int shift) {
    const Tensor first = blocks.bytes(offset, 4);
    const Tensor last = ((blocks.bytes(12, 4) >> shift) & 15) | ((first >> 6) << 4);
    return as_floats(concat({first & 63, last}, 1));
  };
  const Tensor scales = blocks.half(0) * multipliers(4, 0);
  const Tensor minima = blocks.half(2) * multipliers(8, 4);
  return spread(scales, 256) * as_floats(codes) - spread(minima, 256);
}

}  // namespace packlane::formats
