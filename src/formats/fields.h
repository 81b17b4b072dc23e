// What the descriptions of formats have in common. The layouts are those of ggml (MIT licence).
#pragma once

#include "packlane/tensor/format.h"
#include "packlane/tensor/ops.h"

namespace packlane::formats {

/// Plain numbers of one type.
Format dense_format(std::string name, int ggml_id, DType dtype);

/// A format of blocks. A field is one array of the block, and its unit is the width in which the
/// tuned kernel reads it.
Format block_format(const std::string& name, int ggml_id, int64_t block_elements, int64_t bits,
                    std::vector<BlockField> fields, std::function<Tensor(const Blocks&)> decode);

/// The same for a format whose values are scale * code.
Format scaled_format(const std::string& name, int ggml_id, int64_t block_elements, int64_t bits,
                     std::vector<BlockField> fields, ScaledCodes (*split)(const Blocks&));

Tensor as_floats(const Tensor& codes);

/// f32: the low 7 bits of each byte as an E4M3 float, whose largest code counts as 480, not as NaN.
Tensor e4m3_magnitudes(const Tensor& bytes);

/// 32 codes in 16 bytes: byte j holds element j in its low half and element j + 16 in its high one.
Tensor split_nibbles(const Blocks& blocks, int64_t offset);

/// The same, with a fifth bit for element j in bit j of the 4 bytes before them.
Tensor five_bit_codes(const Blocks& blocks, int64_t offset);

/// Applies the header of Q4_K and Q5_K to 8 groups of 32 codes: an f16 scale, an f16 minimum, and
/// in 12 bytes a 6-bit multiplier of each for every group. Bytes 0-3 hold those of the first four
/// scales and bytes 4-7 those of the first four minima. The last four of each have their low bits
/// in the halves of bytes 8-11, and their high bits at the top of bytes 0-3 and 4-7.
Tensor apply_k_scales(const Blocks& blocks, const Tensor& codes);

}  // namespace packlane::formats
