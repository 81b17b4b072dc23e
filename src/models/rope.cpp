#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "packlane/tensor/ops.h"

namespace packlane::models {
namespace {

/// The share of each pair's frequency that is divided by the scaling factor. YaRN leaves alone the
/// pairs that turn often within the original context, scales those that turn less than once, and
/// blends the ones between.
std::vector<double> yarn_shares(int64_t rotated_size, double base, double original_context) {
  const auto size = static_cast<double>(rotated_size);
  const auto pair_that_turns = [&](double turns) {
    return size * std::log(original_context / (2 * std::numbers::pi * turns)) /
           (2 * std::log(base));
  };
  const double low = std::max(0.0, std::floor(pair_that_turns(32)));
  const double high = std::min(size - 1, std::ceil(pair_that_turns(1)));
  std::vector<double> shares(rotated_size / 2);
  for (size_t pair = 0; pair < shares.size(); ++pair) {
    shares[pair] =
        std::clamp((static_cast<double>(pair) - low) / std::max(0.001, high - low), 0.0, 1.0);
  }
  return shares;
}

double read_scaling_factor(Keys& keys) {
  const double factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0));
  return factor == 0 ? 1 : factor;
}

/// Some writers state YaRN's constants. Only the usual values are implemented.
void require_usual_yarn_constants(Keys& keys) {
  constexpr std::string_view kCause = "YaRN is supported only with its usual constants";
  keys.require("rope.scaling.yarn_beta_fast", 32, kCause);
  keys.require("rope.scaling.yarn_beta_slow", 1, kCause);
  keys.require("rope.scaling.yarn_ext_factor", 1, kCause);
  keys.require("rope.scaling.yarn_attn_factor", 1, kCause);
  keys.require("rope.scaling.yarn_log_multiplier", 0, kCause);
}

}  // namespace

RopeSettings read_rope_settings(Keys& keys, int64_t rotated_size, int64_t trained_context) {
  const std::string type = keys.word("rope.scaling.type", "linear");
  if (type != "none" && type != "linear" && type != "yarn") {
    keys.refuse("rope.scaling.type", "only none, linear and yarn are supported");
  }
  const double base = keys.number("rope.freq_base", 10000);
  if (base <= 1) {
    keys.refuse("rope.freq_base", "it must be above 1");
  }
  const double factor = read_scaling_factor(keys);
  const double original_context = keys.number("rope.scaling.original_context_length", 0);
  keys.ignore("rope.scaling.finetuned");
  require_usual_yarn_constants(keys);

  RopeSettings settings;
  settings.magnitude = keys.number("rope.scaling.attn_factor", 1);
  std::vector<double> shares(rotated_size / 2, type == "none" ? 0 : 1);
  if (type == "yarn") {
    shares =
        yarn_shares(rotated_size, base,
                    original_context > 0 ? original_context : static_cast<double>(trained_context));
    settings.magnitude *= 1 + 0.1 * std::log(std::max(factor, 1.0));
  }
  for (size_t pair = 0; pair < shares.size(); ++pair) {
    const double unscaled =
        std::pow(base, -static_cast<double>(pair) / static_cast<double>(shares.size()));
    settings.frequencies.push_back(
        static_cast<float>(unscaled * (1 - shares[pair] + shares[pair] / factor)));
  }
  return settings;
}

Rope::Rope(const RopeSettings& settings, Weights& weights)
    : frequencies_({std::ssize(settings.frequencies)}, settings.frequencies),
      divisors_(weights.take_if_present("rope_freqs.weight", frequencies_.shape())),
      magnitude_(settings.magnitude),
      pairs_halves_(settings.pairs_halves) {}

RotaryAngles Rope::angles(int64_t rows, const Tensor& span) const {
  const Tensor positions = cast(iota(rows) + slice(span, 0, 0, 1), DType::kF32);
  const Tensor frequencies =
      divisors_ ? frequencies_ / cast(*divisors_, DType::kF32) : frequencies_;
  const Tensor radians = unsqueeze(positions, 1) * frequencies;
  const auto scaled = [this](const Tensor& x) { return magnitude_ == 1 ? x : x * magnitude_; };
  return {scaled(cos(radians)), scaled(sin(radians)), pairs_halves_};
}

}  // namespace packlane::models
