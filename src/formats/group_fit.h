// Rounding one group of values to levels, and finding the best step and offset for that.
#pragma once

#include <span>
#include <vector>

#include "formats/fitting.h"

namespace packlane::formats {

/// value = step * level + offset
struct Line {
  float step = 0;
  float offset = 0;
};

/// Weighted sums over a group that is rounded to a line, with r the residual and l the level.
struct Moments {
  /// Of r * r.
  float error;
  float residual_level;
  float level_level;
  float residual;
  float level;
  float weight;

  /// What least squares adds to the line, if every value keeps its level.
  [[nodiscard]] Line best_change(bool moves_offset) const;
};

class Levels {
 public:
  explicit Levels(const BlockModel& model);

  [[nodiscard]] float lowest() const { return lowest_; }
  [[nodiscard]] float highest() const { return highest_; }
  /// The number of values is a multiple of 4. Without an offset, the last three sums are 0.
  [[nodiscard]] Moments round(std::span<const float> values, std::span<const float> weights,
                              Line line) const;
  void append_codes(std::span<const float> values, Line line, std::vector<int>& codes) const;

 private:
  float lowest_;
  float highest_;
  bool has_offset_;
  /// For a table: an entry for each half step from its lowest level on.
  std::vector<int> nearest_codes_;
  std::vector<float> nearest_levels_;
};

/// The best line for a group, if its step and offset could be any numbers of the model's signs.
Line fit_group(std::span<const float> values, std::span<const float> weights, const Levels& levels,
               const BlockModel& model);

}  // namespace packlane::formats
