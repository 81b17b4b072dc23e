// The rows that a product multiplies its weights by: floats, or on a GPU that has an instruction
// for it, bytes with a scale for each 32.
#pragma once

#include "backends/gpu/kernels/general.h"
#include "backends/gpu/kernels/integer_form.h"

namespace packlane::gpu {

inline constexpr int64_t kGroupSize = 32;

/// A function of one row, whose first input is that row, and its other inputs.
struct RowNorm {
  TensorFunction function;
  SsaValues weights;
};

class Activations {
 public:
  /// Writes the launch that applies the norm and rounds, if either is needed.
  Activations(ConversionContext& context, const SsaValue& x, int64_t columns,
              const std::optional<RowNorm>& norm, bool is_rounded);

  [[nodiscard]] const SsaValue& value() const { return value_; }
  [[nodiscard]] bool is_rounded() const { return is_rounded_; }
  /// The words of a group that has this many values.
  [[nodiscard]] int64_t group_words(int64_t values) const;
  /// The number of a group's first word.
  [[nodiscard]] Scalar first_word(Scalar row, Scalar group, int64_t values) const;
  /// Those words, in loads that are as wide as they can be.
  [[nodiscard]] Scalars read(const Buffer& buffer, Scalar row, Scalar group, int64_t values) const;

 private:
  SsaValue value_;
  int64_t columns_;
  bool is_rounded_;
};

/// `total` plus the product of a weight's group with the words of a group of activations.
Scalar add_products(Scalar total, const WeightGroup& weights, const Scalars& x);

}  // namespace packlane::gpu
