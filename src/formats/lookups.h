// What the formats with a codebook have in common. Each function gives one row for each block.
#pragma once

#include <span>

#include "codebooks/ggml.h"
#include "formats/fields.h"

namespace packlane::formats {

/// f32: the level that each code stands for.
Tensor look_up_levels(std::span<const int8_t> levels, const Tensor& codes);

/// i32: the entry that each index picks.
Tensor look_up_entries(std::span<const uint16_t> entries, const Tensor& indices);

/// f32: the elements of the vectors that the indices pick, one vector after the other.
template <class Codebook>
Tensor look_up_vectors(const Codebook& book, const Tensor& indices) {
  const Tensor entries = look_up_entries(book.entries, indices);
  return look_up_levels(book.levels,
                        split_bits(entries, Codebook::kLevelBits, Codebook::kElements, 1));
}

/// f32: for each of the 8 bits of each byte, -1 if it is set and otherwise 1.
Tensor signs_of_bytes(const Tensor& bytes);

/// The same from 7 bits. The eighth makes the number of minus signs even.
Tensor even_signs(const Tensor& sevens);

/// f32: the scale at the block's start, times `step` * (multiplier + 1/2) for each multiplier.
Tensor centred_scales(const Blocks& blocks, const Tensor& multipliers, double step);

/// f32: the values of IQ1_S and IQ1_M. Each vector of -1, 0 and 1 is shifted by 1/8, downwards
/// where `shifts_down` is 1, and multiplied by scale * (2 * multiplier + 1).
Tensor shifted_ternary_vectors(const Tensor& indices, const Tensor& shifts_down,
                               const Tensor& scale, const Tensor& multipliers);

}  // namespace packlane::formats
