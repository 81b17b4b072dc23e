#include "formats/group_fit.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

namespace packlane::formats {
namespace {

using Lanes [[gnu::vector_size(16)]] = float;
using IntLanes [[gnu::vector_size(16)]] = int;

Lanes lanes_at(std::span<const float> values, size_t first) {
  Lanes lanes;
  std::memcpy(&lanes, &values[first], sizeof(lanes));
  return lanes;
}

float sum_of(Lanes lanes) {
  return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
}

float inverse_of(float step) {
  return std::isnormal(step) ? 1 / step : 0;
}

template <bool kHasOffset, class Nearest>
Moments sum_moments(std::span<const float> values, std::span<const float> weights, Line line,
                    float lowest, float highest, const Nearest& nearest) {
  const float inverse = inverse_of(line.step);
  const Lanes bottom = Lanes{} + lowest;
  const Lanes top = Lanes{} + highest;
  Lanes error = {};
  Lanes residual_level = {};
  Lanes level_level = {};
  Lanes residuals = {};
  Lanes levels = {};
  Lanes total = {};
  for (size_t i = 0; i < values.size(); i += 4) {
    const Lanes x = lanes_at(values, i) - line.offset;
    Lanes level = x * inverse;
    level = level < top ? level : top;
    level = nearest(level > bottom ? level : bottom);
    const Lanes weight = lanes_at(weights, i);
    const Lanes residual = x - level * line.step;
    const Lanes weighted = weight * residual;
    error += weighted * residual;
    residual_level += weighted * level;
    level_level += weight * level * level;
    if constexpr (kHasOffset) {
      residuals += weighted;
      levels += weight * level;
      total += weight;
    }
  }
  return {sum_of(error),     sum_of(residual_level), sum_of(level_level),
          sum_of(residuals), sum_of(levels),         sum_of(total)};
}

/// Keeps the line with the least error, after least squares has adjusted each to its levels.
class LineSearch {
 public:
  LineSearch(std::span<const float> values, std::span<const float> weights, const Levels& levels,
             const BlockModel& model)
      : values_(values), weights_(weights), levels_(levels), model_(model) {}

  void try_line(Line line) {
    const Moments sums = levels_.round(values_, weights_, line);
    Line change = sums.best_change(model_.has_offset);
    if (model_.multipliers.highest > 1 && line.offset + change.offset > 0) {
      change = sums.best_change(false);
    }
    const float error =
        sums.error - change.step * sums.residual_level - change.offset * sums.residual;
    if (error < least_error_) {
      least_error_ = error;
      best_ = {line.step + change.step, line.offset + change.offset};
    }
  }

  /// The adjusted line may have nearer levels, so it is rounded and adjusted again.
  Line settled() {
    try_line(best_);
    return best_;
  }

 private:
  std::span<const float> values_;
  std::span<const float> weights_;
  const Levels& levels_;
  const BlockModel& model_;
  Line best_;
  float least_error_ = std::numeric_limits<float>::infinity();
};

}  // namespace

Line Moments::best_change(bool moves_offset) const {
  const float spread = level_level * weight - level * level;
  if (!moves_offset || !(spread > 1e-4F * level_level * weight)) {
    return {residual_level * inverse_of(level_level), 0};
  }
  return {(residual_level * weight - residual * level) / spread,
          (residual * level_level - residual_level * level) / spread};
}

Levels::Levels(const BlockModel& model)
    : lowest_(static_cast<float>(model.levels.lowest)),
      highest_(static_cast<float>(model.levels.highest)),
      has_offset_(model.has_offset) {
  if (model.table.empty()) {
    return;
  }
  const auto [low, high] = std::ranges::minmax(model.table);
  lowest_ = low;
  highest_ = high;
  for (int half = 2 * low; half <= 2 * high; ++half) {
    const auto distance = [half](int level) { return std::abs(4 * level - 2 * half - 1); };
    const auto nearest = std::ranges::min_element(model.table, {}, distance);
    nearest_codes_.push_back(static_cast<int>(nearest - model.table.begin()));
    nearest_levels_.push_back(*nearest);
  }
}

Moments Levels::round(std::span<const float> values, std::span<const float> weights,
                      Line line) const {
  if (!nearest_levels_.empty()) {
    return sum_moments<false>(values, weights, line, lowest_, highest_, [this](Lanes level) {
      const auto half = __builtin_convertvector((level - lowest_) * 2, IntLanes);
      return Lanes{nearest_levels_[half[0]], nearest_levels_[half[1]], nearest_levels_[half[2]],
                   nearest_levels_[half[3]]};
    });
  }
  // Adding this and taking it off again rounds to an integer.
  constexpr float kRounder = 0x1.8p23F;
  const auto nearest = [](Lanes level) { return (level + kRounder) - kRounder; };
  return has_offset_ ? sum_moments<true>(values, weights, line, lowest_, highest_, nearest)
                     : sum_moments<false>(values, weights, line, lowest_, highest_, nearest);
}

void Levels::append_codes(std::span<const float> values, Line line, std::vector<int>& codes) const {
  const float inverse = inverse_of(line.step);
  for (const float value : values) {
    const float level = std::max(lowest_, std::min(highest_, (value - line.offset) * inverse));
    const int half = static_cast<int>((level - lowest_) * 2);
    codes.push_back(nearest_codes_.empty() ? (half + 1) / 2 : nearest_codes_[half]);
  }
}

Line fit_group(std::span<const float> values, std::span<const float> weights, const Levels& levels,
               const BlockModel& model) {
  LineSearch search(values, weights, levels, model);
  auto [low, high] = std::ranges::minmax(values);
  if (model.has_offset) {
    // Either end of the range moves by a part of a step, inwards to clip or outwards.
    constexpr std::array kMoves = {0.0F, -0.3F, 0.3F, 0.65F};
    low = model.multipliers.highest == 1 ? low : std::min(low, 0.0F);
    const float step = (high - low) / levels.highest();
    for (const float raised : kMoves) {
      const float offset = low + (model.multipliers.highest > 1 && low > -step ? 0 : raised * step);
      for (const float lowered : kMoves) {
        search.try_line({(high - lowered * step - offset) / levels.highest(), offset});
      }
    }
    return search.settled();
  }
  // The peak lands near either end of the levels, as the step may have either sign.
  const float peak = -low > high ? low : high;
  const float reach = model.table.empty() ? std::max(1.0F, -levels.lowest() / 8) : 16;
  for (const auto& [end, tries] : {std::pair(levels.lowest(), 6), {levels.highest(), 3}}) {
    for (int i = -tries; i <= tries; ++i) {
      const float move = reach * static_cast<float>(i) / static_cast<float>(tries);
      search.try_line({peak / (end + move), 0});
    }
  }
  return search.settled();
}

}  // namespace packlane::formats
