// TurboQuant as a cache format, on vectors that are rotated already.
//
// PolarQjl decodes to twice the head's size: the levels, then the residual's signs, which stay in
// the axes of the second rotation.
#pragma once

#include "kernels/attention/lloyd_max_codes.h"
#include "kernels/attention/random_rotation.h"

namespace packlane::kernels {

/// `kBits` does not count the sign of a residual.
template <size_t kBits>
class TurboQuantCodec {
 public:
  TurboQuantCodec(size_t size, bool has_residual)
      : size_(size),
        has_residual_(has_residual),
        root_(square_root(static_cast<float>(size))),
        level_weight_(1 / root_),
        sign_weight_(square_root(kPi / static_cast<float>(2 * size + 1)) /
                     turbo_quant::level(1, 1)) {}

  [[nodiscard]] size_t scale_bytes() const { return (has_residual_ ? 2 : 1) * kHalfBytes; }
  [[nodiscard]] size_t block_bytes() const {
    return signs_offset() + (has_residual_ ? Signs::field_bytes(size_) : 0);
  }
  [[nodiscard]] size_t vector_bytes() const { return block_bytes(); }

  /// `vector` is padded with zeros to whole wide vectors.
  void encode(const float* vector, uint8_t* bytes) const {
    const float norm = length(vector);
    // With this, the coordinates have a variance of 1, as the levels expect.
    const float gain = norm == 0 ? 0 : root_ / norm;
    Rounding rounding;
    const float along = round(vector, has_residual_ ? gain : best_gain(vector, gain), rounding);
    Codes::pack(rounding.codes, size_, bytes + scale_bytes());
    if (!has_residual_) {
      store_half(bytes, norm == 0 ? 0 : norm * root_ * (norm / along));
      return;
    }
    store_half(bytes, norm);
    float* residual = rounding.levels;
    for (size_t i = 0; i < size_; i += kWideLanes) {
      const WideFloats coarse = load<WideFloats>(rounding.levels + i) * (norm / root_);
      store(residual + i, load<WideFloats>(vector + i) - coarse);
    }
    store_half(bytes + kHalfBytes, length(residual));
    RandomRotation(turbo_quant::Rotation::kResidual, size_).apply(residual);
    for (size_t i = 0; i < size_; i += kWideLanes) {
      store(rounding.codes + i, Signs::nearest(load<WideFloats>(residual + i)));
    }
    Signs::pack(rounding.codes, size_, bytes + signs_offset());
  }

  /// Element i of the keys goes to out + i * stride.
  PACKLANE_INLINE void decode_keys(KeyTiles keys, float* out, size_t stride) const {
    Codes::decode_keys(keys, scale_bytes(), size_, keys.halves(0) * level_weight_, out, stride);
    if (has_residual_) {
      Signs::decode_keys(keys, signs_offset(), size_, keys.halves(kHalfBytes) * sign_weight_,
                         out + size_ * stride, stride);
    }
  }

  PACKLANE_INLINE void decode_value(const uint8_t* bytes, float* out) const {
    Codes::decode_value(bytes + scale_bytes(), size_, splat_half(bytes) * level_weight_, out);
    if (has_residual_) {
      Signs::decode_value(bytes + signs_offset(), size_,
                          splat_half(bytes + kHalfBytes) * sign_weight_, out + size_);
    }
  }

  /// Element 8 * octet + i of keys without a residual.
  [[nodiscard]] PACKLANE_INLINE WideFloats key_element(KeyTiles keys, size_t octet, size_t i) const
    requires(kBits == 4)
  {
    const WideWords codes = keys.words(kHalfBytes + octet * kWordBytes) >> (i * kBits);
    return Codes::levels(codes) * (keys.halves(0) * level_weight_);
  }

  [[nodiscard]] PACKLANE_INLINE WideFloats value_elements(const uint8_t* bytes,
                                                          size_t first) const {
    return Codes::value_levels(bytes + kHalfBytes, first) * (splat_half(bytes) * level_weight_);
  }

 private:
  using Codes = LloydMaxCodes<kBits>;
  using Signs = LloydMaxCodes<1>;
  static constexpr float kPi = 3.14159265F;

  struct Rounding {
    uint32_t codes[kMaxHeadSize];
    /// Padded with zeros.
    float levels[kMaxHeadSize];
  };

  [[nodiscard]] size_t signs_offset() const { return scale_bytes() + Codes::field_bytes(size_); }

  [[nodiscard]] PACKLANE_INLINE float squared_length(const float* vector) const {
    WideFloats squares = {};
    for (size_t i = 0; i < size_; i += kWideLanes) {
      squares = multiply_add(load<WideFloats>(vector + i), load<WideFloats>(vector + i), squares);
    }
    return sum_of_lanes(squares);
  }

  [[nodiscard]] float length(const float* vector) const {
    return square_root(squared_length(vector));
  }

  /// Rounds vector * gain. Gives the product of the levels with the vector.
  PACKLANE_INLINE float round(const float* vector, float gain, Rounding& rounding) const {
    WideFloats products = {};
    for (size_t i = 0; i < size_; i += kWideLanes) {
      const auto values = load<WideFloats>(vector + i);
      const WideWords codes = Codes::nearest(values * gain);
      const WideFloats levels = select(lane_numbers() < static_cast<uint32_t>(size_ - i),
                                       Codes::levels(codes), WideFloats{});
      store(rounding.codes + i, codes);
      store(rounding.levels + i, levels);
      products = multiply_add(levels, values, products);
    }
    return sum_of_lanes(products);
  }

  /// The gain, times the stretch after which the levels make the least angle with the vector.
  [[nodiscard]] float best_gain(const float* vector, float gain) const {
    constexpr size_t kTries = turbo_quant::stretch_count(kBits);
    if constexpr (kTries == 1) {
      return gain;
    }
    // In two loops, because tries that do not wait for each other overlap.
    Rounding roundings[kTries];
    float fits[kTries];
    for (size_t k = 0; k < kTries; ++k) {
      const float along = round(vector, gain * turbo_quant::kStretches[k], roundings[k]);
      fits[k] = along / squared_length(roundings[k].levels);
    }
    float least_error = __builtin_inff();
    float best = 1;
    for (size_t k = 0; k < kTries; ++k) {
      WideFloats squares = {};
      for (size_t i = 0; i < size_; i += kWideLanes) {
        const WideFloats errors =
            load<WideFloats>(vector + i) - load<WideFloats>(roundings[k].levels + i) * fits[k];
        squares = multiply_add(errors, errors, squares);
      }
      const float error = sum_of_lanes(squares);
      best = error < least_error ? turbo_quant::kStretches[k] : best;
      least_error = error < least_error ? error : least_error;
    }
    return gain * best;
  }

  size_t size_;
  bool has_residual_;
  float root_;
  float level_weight_;
  float sign_weight_;
};

}  // namespace packlane::kernels
