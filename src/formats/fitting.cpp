#include "formats/fitting.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/small_floats.h"
#include "base/text.h"
#include "formats/group_fit.h"

namespace packlane::formats {
namespace {

/// Fits one block after another, in units of the block's peak so that no sum leaves the f32 range.
class BlockFitter {
 public:
  BlockFitter(const BlockModel& model, const Levels& levels, size_t size)
      : model_(model),
        levels_(levels),
        values_(size),
        weights_(size),
        groups_(size / model.group_size) {}

  const FittedBlock& fit(std::span<const float> values, std::span<const float> importance) {
    load(values, importance);
    if (model_.has_power_of_two_scale) {
      fit_power_of_two();
    } else if (groups_.size() == 1) {
      const Line line = fit_group(values_, weights_, levels_, model_);
      shared_ = {as_half(line.step), as_half(line.offset)};
    } else {
      fit_multipliers();
    }
    return stored();
  }

 private:
  struct Group {
    /// What it would have without the block's scale.
    Line ideal;
    int multiplier = 1;
    int offset_multiplier = 1;
    Moments moments = {};
  };

  /// An error counts for more in a column of large activations, and in a value that stands out.
  void load(std::span<const float> values, std::span<const float> importance) {
    const auto [low, high] = std::ranges::minmax(values);
    unit_ = std::max({-low, high, 1e-30F});
    float squares = 0;
    for (size_t i = 0; i < values.size(); ++i) {
      values_[i] = values[i] / unit_;
      squares += values_[i] * values_[i];
    }
    const float floor = model_.weight_floor * squares / static_cast<float>(values.size());
    const float most = importance.empty() ? 0 : std::ranges::max(importance);
    for (size_t i = 0; i < values.size(); ++i) {
      const float share = most > 0 ? importance[i] / most + 1e-7F : 1;
      weights_[i] = share * std::sqrt(floor + values_[i] * values_[i]);
    }
  }

  [[nodiscard]] float as_half(float value) const {
    return static_cast<float>(Half(value * unit_)) / unit_;
  }

  [[nodiscard]] std::span<const float> part_of(std::span<const float> all, size_t group) const {
    return all.subspan(group * model_.group_size, model_.group_size);
  }

  [[nodiscard]] Line line_for(int multiplier, int offset_multiplier) const {
    return {shared_.step * static_cast<float>(multiplier),
            shared_.offset * static_cast<float>(offset_multiplier)};
  }

  void fit_power_of_two() {
    const int nearest = std::ilogb(unit_ / levels_.highest());
    float least_error = std::numeric_limits<float>::infinity();
    for (int exponent = nearest - 1; exponent <= nearest + 2; ++exponent) {
      const Line line = {std::ldexp(1.0F, exponent) / unit_, 0};
      if (const float error = levels_.round(values_, weights_, line).error; error < least_error) {
        least_error = error;
        shared_ = line;
      }
    }
  }

  void fit_multipliers() {
    Line extreme;
    for (size_t i = 0; i < groups_.size(); ++i) {
      const Line ideal = fit_group(part_of(values_, i), part_of(weights_, i), levels_, model_);
      groups_[i].ideal = ideal;
      extreme = {std::fabs(ideal.step) > std::fabs(extreme.step) ? ideal.step : extreme.step,
                 std::min(ideal.offset, extreme.offset)};
    }
    const auto [lowest, highest] = model_.multipliers;
    const auto farthest = static_cast<float>(lowest < 0 ? lowest : highest);
    shared_ = {as_half(extreme.step / farthest), as_half(extreme.offset / farthest)};
    const auto nearest = [&](float wanted, float scale) {
      const float ratio = std::isnormal(scale) ? std::round(wanted / scale) : 0;
      return static_cast<int>(
          std::clamp(ratio, static_cast<float>(lowest), static_cast<float>(highest)));
    };
    for (Group& group : groups_) {
      group.multiplier = nearest(group.ideal.step, shared_.step);
      group.offset_multiplier = nearest(group.ideal.offset, shared_.offset);
    }
    search_multipliers(highest > 63 ? 4 : 1);
    adjust_shared();
    search_multipliers(1);
  }

  /// Moves each group's multipliers to those of their neighbours that have the least error.
  void search_multipliers(int radius) {
    const auto around = [this](int centre, int reach) {
      return IntegerRange{std::max(centre - reach, model_.multipliers.lowest),
                          std::min(centre + reach, model_.multipliers.highest)};
    };
    for (size_t i = 0; i < groups_.size(); ++i) {
      Group& group = groups_[i];
      const IntegerRange steps = around(group.multiplier, radius);
      const IntegerRange offsets = around(group.offset_multiplier, model_.has_offset ? radius : 0);
      group.moments.error = std::numeric_limits<float>::infinity();
      for (int step = steps.lowest; step <= steps.highest; ++step) {
        for (int offset = offsets.lowest; offset <= offsets.highest; ++offset) {
          const Moments moments =
              levels_.round(part_of(values_, i), part_of(weights_, i), line_for(step, offset));
          if (moments.error < group.moments.error) {
            group = {group.ideal, step, offset, moments};
          }
        }
      }
    }
  }

  /// Least squares for the block's scale and offset, given all multipliers and levels.
  void adjust_shared() {
    Moments sums = {};
    for (const Group& group : groups_) {
      const auto step = static_cast<float>(group.multiplier);
      const auto offset = static_cast<float>(group.offset_multiplier);
      sums.residual_level += step * group.moments.residual_level;
      sums.level_level += step * step * group.moments.level_level;
      sums.residual += offset * group.moments.residual;
      sums.level += step * offset * group.moments.level;
      sums.weight += offset * offset * group.moments.weight;
    }
    const Line change = sums.best_change(model_.has_offset);
    shared_ = {as_half(shared_.step + change.step), as_half(shared_.offset + change.offset)};
  }

  const FittedBlock& stored() {
    result_.scale = shared_.step * unit_;
    result_.offset = shared_.offset * unit_;
    result_.multipliers.clear();
    result_.offset_multipliers.clear();
    result_.codes.clear();
    for (size_t i = 0; i < groups_.size(); ++i) {
      const Group& group = groups_[i];
      result_.multipliers.push_back(group.multiplier - model_.multipliers.lowest);
      result_.offset_multipliers.push_back(group.offset_multiplier - model_.multipliers.lowest);
      levels_.append_codes(part_of(values_, i), line_for(group.multiplier, group.offset_multiplier),
                           result_.codes);
    }
    return result_;
  }

  const BlockModel& model_;
  const Levels& levels_;
  float unit_ = 1;
  std::vector<float> values_;
  std::vector<float> weights_;
  std::vector<Group> groups_;
  Line shared_;
  FittedBlock result_;
};

}  // namespace

void BlockWriter::half(int64_t offset, float value) const {
  const Half rounded(value);
  if (!std::isfinite(static_cast<float>(rounded))) {
    fail("a value is too large for the f16 scale of its block");
  }
  const int bits = std::bit_cast<uint16_t>(rounded);
  byte(offset, bits);
  byte(offset + 1, bits >> 8);
}

void BlockWriter::join_bits(int64_t offset, std::span<const int> numbers, int first_bit, int bits,
                            int fields, int run) const {
  for (auto number = numbers.begin(); number != numbers.end(); offset += run) {
    for (int field = 0; field < fields; ++field) {
      for (int i = 0; i < run; ++i) {
        byte(offset + i, ((*number++ >> first_bit) & ((1 << bits) - 1)) << (field * bits));
      }
    }
  }
}

Format with_encoder(Format format, const BlockModel& model,
                    void (*pack)(const FittedBlock& fitted, BlockWriter block),
                    const std::string& fallback) {
  const size_t size = format.encoding.block_elements();
  const size_t block_bytes = format.encoding.block_bytes();
  format.fallback = fallback;
  format.fit = [=, levels = Levels(model)](std::span<const float> row,
                                           std::span<const float> importance,
                                           std::span<std::byte> bytes) {
    BlockFitter fitter(model, levels, size);
    for (size_t i = 0; i < row.size() / size; ++i) {
      pack(fitter.fit(row.subspan(i * size, size),
                      importance.empty() ? importance : importance.subspan(i * size, size)),
           BlockWriter(bytes.subspan(i * block_bytes, block_bytes)));
    }
  };
  return format;
}

void pack_five_bit_codes(const FittedBlock& fitted, BlockWriter block, int64_t offset) {
  block.join_bits(offset, fitted.codes, 4, 1, 8, 1);
  block.join_bits(offset + 4, fitted.codes, 0, 4, 2, 16);
}

void pack_k_scales(const FittedBlock& fitted, BlockWriter block) {
  block.half(0, fitted.scale);
  block.half(2, -fitted.offset);
  for (int i = 0; i < 4; ++i) {
    for (const int side : {0, 1}) {
      const std::vector<int>& numbers = side == 0 ? fitted.multipliers : fitted.offset_multipliers;
      block.byte(4 + 4 * side + i, numbers[i] | (numbers[i + 4] >> 4 << 6));
      block.byte(12 + i, (numbers[i + 4] & 15) << (4 * side));
    }
  }
}

void pack_scaled_nibbles(const FittedBlock& fitted, BlockWriter block) {
  block.half(0, fitted.scale);
  block.join_bits(2, fitted.codes, 0, 4, 2, 16);
}

}  // namespace packlane::formats
