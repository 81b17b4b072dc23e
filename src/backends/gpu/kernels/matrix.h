// Reading a matrix in its stored format and order. The code comes from the terms of the format's
// decoder, so no format has GPU code of its own.
#pragma once

#include <memory>

#include "backends/gpu/language/launch.h"
#include "ops/packed/block_formula.h"
#include "packlane/passes/backend.h"

namespace packlane::gpu {

/// All axes but the last count as rows. A thread decodes a group of neighbouring values of one row.
class Matrix {
 public:
  /// Nothing if the format's decoder has no terms, or if its blocks run across rows.
  static std::optional<Matrix> of(const TensorSpec& spec);
  /// The same for a KV cache. The values of a TurboQuant vector are its parts.
  static std::optional<Matrix> of_cache(const TensorSpec& spec);

  /// With the largest groups of up to `size` values that fit its rows and its blocks.
  [[nodiscard]] Matrix in_groups_of(int64_t size) const;

  [[nodiscard]] int64_t columns() const { return blocks_ * block_values_; }
  [[nodiscard]] int64_t group_size() const { return group_size_; }
  [[nodiscard]] int64_t groups() const { return columns() / group_size_; }

  /// The floats of one group.
  Scalars read(Launch& launch, const Buffer& buffer, Scalar row, Scalar group) const;

 private:
  using Terms = std::vector<BlockFormula::Term>;
  friend class GroupReader;

  Matrix(const TensorSpec& spec, std::shared_ptr<const Terms> terms, int64_t block_values);

  TensorSpec spec_;
  /// Null for plain elements.
  std::shared_ptr<const Terms> terms_;
  int64_t block_values_;
  int64_t blocks_;
  int64_t group_size_ = 1;
};

/// Why the operands with one of these roles are not all matrices that kernels can read.
std::optional<Obstacle> formula_obstacle(const TensorSpecs& operands, const Attributes& attributes,
                                         std::initializer_list<std::string_view> roles);

/// Some rows of a weight, small enough for one binding.
struct RowWindow {
  SsaValue value;
  int64_t first_row;
};

/// How many neighbouring rows are sure to fit a window. Those of most weights all do.
int64_t rows_in_a_window(const Profile& profile, const TensorSpec& weight);
/// A window that holds the rows from `first` up to before `last`. It copies nothing.
RowWindow window_around(ConversionContext& context, const SsaValue& weight, int64_t first,
                        int64_t last);

}  // namespace packlane::gpu
