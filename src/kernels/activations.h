// Activations as 8-bit codes, with one scale for each 32.
#pragma once

#include "kernels/common.h"

namespace packlane::kernels {

struct GroupFactors {
  float scale;
  /// The sum of the rounded values, which meets a weight's offset, and that of each half.
  float sum;
  float half_sums[2];

  template <size_t kParts>
  [[nodiscard]] float sum_of_part(size_t part) const {
    return kParts == 1 ? sum : half_sums[part];
  }
};

struct ByteActivations {
  int8_t codes[kGroupSize];
  GroupFactors factors;

  PACKLANE_INLINE void set_codes(Words bytes) { store(codes, bytes); }
};

/// The same codes widened to 16 bits. AVX2 has no product of two signed bytes, and over many
/// tokens this form is faster than moving signs around.
struct ShortActivations {
  /// Of each four elements, the first and third are in `codes[0]` and the others in `codes[1]`.
  int16_t codes[2][kGroupSize / 2];
  GroupFactors factors;

  PACKLANE_INLINE void set_codes(Words bytes) {
    store(codes[0], even_bytes(bytes));
    store(codes[1], odd_bytes(bytes));
  }
};

static_assert(sizeof(ByteActivations) == prepared_row_bytes(false, kGroupSize));
static_assert(kQuadTokens * sizeof(ShortActivations) == prepared_rows_bytes(false, 1, kGroupSize));

/// Writes the row's groups `stride` apart.
template <class Activations>
void quantize_row(const InputRow& row, size_t columns, Activations* out, size_t stride) {
  for (size_t column = 0; column < columns; column += kGroupSize, out += stride) {
    Floats values[4];
    Floats peaks = splat(1e-30F);
    PACKLANE_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      values[i] = row.vector_at(column + i * kLanes);
      peaks = maximum(peaks, magnitude(values[i]));
    }
    const float peak = maximum_of_lanes(peaks);
    const float inverse = 127.0F / peak;
    // Rounding would hide a NaN or an infinity; this term is zero unless there is one.
    const Floats poison = (values[0] + values[1] + values[2] + values[3]) * 0.0F;
    Ints codes[4];
    PACKLANE_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      codes[i] = round_to_ints(values[i] * inverse);
    }
    const float low = sum_of_lanes(to_floats(codes[0] + codes[1]) + poison);
    const float high = sum_of_lanes(to_floats(codes[2] + codes[3]));
    const float scale = peak * (1.0F / 127.0F) + low * 0.0F;
    out->set_codes(narrow_to_bytes(codes));
    out->factors = {scale, (low + high) * scale, {low * scale, high * scale}};
  }
}

/// Adds one part's integer dot products to the running totals. Matvec and matmul both go through
/// here in the same order, which makes a prompt give the same bits in a batch as token by token.
template <class Group>
PACKLANE_INLINE Floats add_part(Floats totals, Ints dots, const Floats* scale, const Floats* offset,
                                const GroupFactors& factors, size_t part) {
  if constexpr (!Group::kSigned) {
    totals = multiply_add(offset[part], splat(factors.sum_of_part<Group::kParts>(part)), totals);
  }
  return multiply_add(to_floats(dots), scale[part] * factors.scale, totals);
}

}  // namespace packlane::kernels
