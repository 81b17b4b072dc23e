#include "formats/lookups.h"

namespace packlane::formats {

Tensor look_up_levels(std::span<const int8_t> levels, const Tensor& codes) {
  return gather(Tensor({std::ssize(levels)}, std::vector<float>(levels.begin(), levels.end())),
                codes);
}

Tensor look_up_entries(std::span<const uint16_t> entries, const Tensor& indices) {
  // In 16 bits even the largest table is small enough to be a constant in the module's text.
  // It is widened first, since IREE would store the narrow entries of a whole weight.
  const TensorData table({std::ssize(entries)}, DType::kI16,
                         SharedBytes::own(std::vector(entries.begin(), entries.end())));
  return gather(cast(Tensor(table), DType::kI32) & 0xffff, indices);
}

Tensor signs_of_bytes(const Tensor& bytes) {
  return as_floats(1 - 2 * split_bits(bytes, 1, 8, 1));
}

Tensor even_signs(const Tensor& sevens) {
  Tensor parity = sevens;
  for (const int shift : {4, 2, 1}) {
    parity = parity ^ (parity >> shift);
  }
  return signs_of_bytes(sevens | (parity << 7));
}

Tensor centred_scales(const Blocks& blocks, const Tensor& multipliers, double step) {
  return spread(blocks.half(0) * (as_floats(multipliers) + 0.5) * step, 256);
}

Tensor shifted_ternary_vectors(const Tensor& indices, const Tensor& shifts_down,
                               const Tensor& scale, const Tensor& multipliers) {
  const Tensor shifts = as_floats(1 - 2 * shifts_down) * 0.125;
  const Tensor scales = scale * as_floats(2 * multipliers + 1);
  return spread(scales, 256) * (look_up_vectors(codebooks::kIq1, indices) + spread(shifts, 256));
}

}  // namespace packlane::formats
