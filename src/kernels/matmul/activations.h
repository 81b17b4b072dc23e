// Activations as 8-bit codes, with one scale for each 32.
#pragma once

#include "kernels/input_row.h"
#include "kernels/matmul/output.h"
#include "kernels/unpack/unpack.h"

namespace packlane::kernels {

struct GroupFactors {
  float scale;
  /// For each part of the weights' groups. If they have an offset, the bits of the f32 sum of the
  /// rounded activations. Otherwise the sum of the codes, times minus the zero point. A group with
  /// both has the second and then the first.
  int32_t terms[2];
  int32_t padding;
};

template <class Group>
inline constexpr size_t kFirstOffsetTerm = Group::kZero != 0 ? 1 : 0;

struct ByteActivations {
  int8_t codes[kGroupSize];
  GroupFactors factors;

  PACKLANE_INLINE void set_codes(Words bytes) { store(codes, bytes); }
};

/// For the forms of products.h in which one step is four bytes of each side.
struct ByteSteps {
  using Activations = ByteActivations;
  static constexpr size_t kGroupSteps = kGroupVectors;

  template <class Codes>
  PACKLANE_INLINE static Codes weights_for(const Codes* codes, size_t step) {
    return codes[step];
  }

  template <class Token>
  PACKLANE_INLINE static const void* activations_for(const Token& x, size_t step) {
    return x.codes + 4 * step;
  }
};

/// Writes the row's groups `stride` apart. A NaN or an infinity lives on in the scale.
template <class Group, class Form>
void quantize_row(const InputRow& row, size_t columns, typename Form::Activations* out,
                  size_t stride) {
  for (size_t column = 0; column < columns; column += kGroupSize, out += stride) {
    Floats values[4];
    PACKLANE_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      values[i] = row.vector_at(column + i * kLanes);
    }
    const Floats peak = maximum(splat(1e-30F), peak_of(values));
    const Floats inverse = 127.0F / peak;
    Ints codes[4];
    PACKLANE_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      codes[i] = round_to_ints(values[i] * inverse);
    }
    const Words bytes = narrow_to_bytes(codes);
    out->set_codes(bytes);
    const float scale = peak[0] * (1.0F / 127.0F);
    out->factors.scale = scale;
    int32_t sums[2];
    sum_halves(bytes, sums);
    PACKLANE_UNROLL
    for (size_t part = 0; part < Group::kParts; ++part) {
      const int32_t sum = Group::kParts == 1 ? sums[0] + sums[1] : sums[part];
      if constexpr (!Form::kCentred) {
        out->factors.terms[part] = -Group::kZero * sum;
      }
      if constexpr (Group::kHasOffset) {
        out->factors.terms[kFirstOffsetTerm<Group> + part] =
            bits_as<int32_t>(static_cast<float>(sum) * scale);
      }
    }
  }
}

}  // namespace packlane::kernels
