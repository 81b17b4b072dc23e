#pragma once

#include <compare>
#include <cstdint>
#include <optional>

namespace packlane::models {

/// Whether an element rotates with its neighbour, or with the one half the rotated size on.
enum class RopePairs : uint8_t { kAdjacent, kHalves };

/// YaRN leaves alone the pairs that turn more than `beta_fast` times within the original context,
/// scales those that turn less than `beta_slow` times, and blends the ones between.
struct YarnSettings {
  double beta_fast = 32;
  double beta_slow = 1;
  /// Whether the blend starts and ends at whole pairs.
  bool truncates = true;
  /// transformers' `mscale_all_dim`. The sines and cosines are multiplied by `yarn_gain` of 1, and
  /// divided by that of this.
  double log_multiplier = 0;

  auto operator<=>(const YarnSettings&) const = default;
};

/// What the keys under "rope." say.
struct RopeSettings {
  RopePairs pairs = RopePairs::kAdjacent;
  /// How many elements of a head rotate.
  int64_t rotated_size = 0;
  double base = 0;
  /// Divides all frequencies, or with YaRN the low ones.
  double factor = 1;
  std::optional<YarnSettings> yarn = std::nullopt;
  double original_context = 0;
  /// Multiplies the sines and cosines, on top of what YaRN does.
  double attention_factor = 1;
  /// Whether it takes the tensors that divide each frequency, if the model has any.
  bool takes_divisors = true;

  auto operator<=>(const RopeSettings&) const = default;
};

}  // namespace packlane::models
