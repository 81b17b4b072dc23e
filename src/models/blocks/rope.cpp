#include "models/blocks/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "packlane/tensor/ops.h"

namespace packlane::models {
namespace {

/// The share of each pair's frequency that is divided by the scaling factor.
std::vector<double> yarn_shares(const RopeSettings& rope, const YarnSettings& yarn) {
  const auto size = static_cast<double>(rope.rotated_size);
  const auto pair_that_turns = [&](double turns) {
    return size * std::log(rope.original_context / (2 * std::numbers::pi * turns)) /
           (2 * std::log(rope.base));
  };
  const double fast = pair_that_turns(yarn.beta_fast);
  const double slow = pair_that_turns(yarn.beta_slow);
  const double low = std::max(0.0, yarn.truncates ? std::floor(fast) : fast);
  const double high = std::min(size - 1, yarn.truncates ? std::ceil(slow) : slow);
  std::vector<double> shares(rope.rotated_size / 2);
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

/// `yarn_attn_factor` and `yarn_ext_factor` come from config keys that transformers does not know,
/// and llama.cpp does not read them either.
YarnSettings read_yarn_settings(Keys& keys) {
  keys.require("rope.scaling.yarn_log_multiplier", 0, "this architecture does not support it");
  const auto turns = [&keys](std::string_view name, double usual) {
    const double stated = keys.number(name, 0);
    return stated == 0 ? usual : stated;
  };
  return {turns("rope.scaling.yarn_beta_fast", 32), turns("rope.scaling.yarn_beta_slow", 1),
          keys.number("rope.scaling.yarn_truncate", 1) != 0};
}

/// For each pair, radians a position.
Tensor frequencies_of(const RopeSettings& settings) {
  const std::vector<double> shares = settings.yarn
                                         ? yarn_shares(settings, *settings.yarn)
                                         : std::vector<double>(settings.rotated_size / 2, 1);
  std::vector<float> frequencies;
  for (size_t pair = 0; pair < shares.size(); ++pair) {
    const double unscaled =
        std::pow(settings.base, -static_cast<double>(pair) / static_cast<double>(shares.size()));
    frequencies.push_back(
        static_cast<float>(unscaled * (1 - shares[pair] + shares[pair] / settings.factor)));
  }
  return {{std::ssize(frequencies)}, frequencies};
}

}  // namespace

double read_rope_base(Keys& keys, std::string_view name, double fallback) {
  const double base = keys.number(name, fallback);
  if (base <= 1) {
    keys.refuse(name, "it must be above 1");
  }
  return base;
}

RopeSettings read_rope_settings(Keys& keys, RopePairs pairs, int64_t head_size,
                                int64_t trained_context) {
  const std::string type = keys.word("rope.scaling.type", "linear");
  if (type != "none" && type != "linear" && type != "yarn" && type != "longrope") {
    keys.refuse("rope.scaling.type", "only none, linear, yarn and longrope are supported");
  }
  const int64_t rotated_size = keys.count("rope.dimension_count", head_size, head_size);
  if (rotated_size % 2 != 0) {
    keys.refuse("rope.dimension_count", "it must be even");
  }
  const double factor = read_scaling_factor(keys);
  const double original_context = keys.number("rope.scaling.original_context_length", 0);
  return {.pairs = pairs,
          .rotated_size = rotated_size,
          .base = read_rope_base(keys, "rope.freq_base", 10000),
          .factor = type == "none" ? 1 : factor,
          .yarn = type == "yarn" ? std::optional(read_yarn_settings(keys)) : std::nullopt,
          .original_context =
              original_context > 0 ? original_context : static_cast<double>(trained_context),
          .attention_factor = keys.number("rope.scaling.attn_factor", 1)};
}

Rope::Rope(Weights& weights, int64_t rotated_size)
    : divisors_(weights.take_if_present("rope_freqs.weight", {rotated_size / 2})) {
  if (!divisors_) {
    short_divisors_ = weights.take_if_present("rope_factors_short.weight", {rotated_size / 2});
    long_divisors_ = weights.take_if_present("rope_factors_long.weight", {rotated_size / 2});
  }
}

Tensor Rope::divided(const Tensor& frequencies, bool is_long) const {
  const auto divided_by = [&frequencies](const std::optional<Tensor>& divisors) {
    return divisors ? frequencies / cast(*divisors, DType::kF32) : frequencies;
  };
  if (!short_divisors_ && !long_divisors_) {
    return divided_by(divisors_);
  }
  // The graph reads both tensors, since modules for different contexts share one archive.
  const Tensor both = concat({divided_by(short_divisors_), divided_by(long_divisors_)}, 0);
  const int64_t start = is_long ? frequencies.size(0) : 0;
  return slice(both, 0, start, start + frequencies.size(0));
}

RotaryAngles Rope::angles(const RopeSettings& settings, const Tensor& positions,
                          int64_t context) const {
  const Tensor frequencies =
      divided(frequencies_of(settings), static_cast<double>(context) > settings.original_context);
  const Tensor radians = unsqueeze(cast(positions, DType::kF32), 1) * frequencies;
  const double yarn_gain = 1 + 0.1 * std::log(std::max(settings.factor, 1.0));
  const double magnitude = settings.attention_factor * (settings.yarn ? yarn_gain : 1);
  const auto scaled = [magnitude](const Tensor& x) { return magnitude == 1 ? x : x * magnitude; };
  return {scaled(cos(radians)), scaled(sin(radians)), settings.pairs == RopePairs::kHalves};
}

}  // namespace packlane::models
