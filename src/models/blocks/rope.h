// Rotary position embedding, with the scalings and defaults of llama.cpp.
#pragma once

#include <optional>

#include "models/keys.h"
#include "models/weights.h"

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
};

RopeSettings read_rope_settings(Keys& keys, RopePairs pairs, int64_t head_size,
                                int64_t trained_context);

double read_rope_base(Keys& keys, std::string_view name, double fallback);

/// Holds the tensors that divide each frequency, if the model has any.
class Rope {
 public:
  Rope(Weights& weights, int64_t rotated_size);

  /// For i32 [rows] positions in a cache of `context`.
  [[nodiscard]] RotaryAngles angles(const RopeSettings& settings, const Tensor& positions,
                                    int64_t context) const;

 private:
  [[nodiscard]] Tensor divided(const Tensor& frequencies, bool is_long) const;

  /// Llama 3.1 stores its scaling this way.
  std::optional<Tensor> divisors_;
  /// LongRoPE's, for a cache within the original context and for a longer one.
  std::optional<Tensor> short_divisors_;
  std::optional<Tensor> long_divisors_;
};

}  // namespace packlane::models
