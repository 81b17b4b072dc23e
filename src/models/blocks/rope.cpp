#include "models/blocks/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "models/layer.h"
#include "packlane/tensor/ops.h"

namespace packlane::models {
namespace {

/// The part of each pair's frequency that is divided by the scaling factor.
std::vector<double> yarn_ramp(const RopeSettings& rope, const YarnSettings& yarn) {
  const auto size = static_cast<double>(rope.rotated_size);
  const auto pair_that_turns = [&](double turns) {
    return size * std::log(rope.original_context / (2 * std::numbers::pi * turns)) /
           (2 * std::log(rope.base));
  };
  const double fast = pair_that_turns(yarn.beta_fast);
  const double slow = pair_that_turns(yarn.beta_slow);
  const double low = std::max(0.0, yarn.truncates ? std::floor(fast) : fast);
  const double high = std::min(size - 1, yarn.truncates ? std::ceil(slow) : slow);
  std::vector<double> ramp(rope.rotated_size / 2);
  for (size_t pair = 0; pair < ramp.size(); ++pair) {
    ramp[pair] =
        std::clamp((static_cast<double>(pair) - low) / std::max(0.001, high - low), 0.0, 1.0);
  }
  return ramp;
}

double read_scaling_factor(Keys& keys) {
  const double factor = keys.number("rope.scaling.factor", keys.number("rope.scale_linear", 0));
  return factor == 0 ? 1 : factor;
}

/// `yarn_attn_factor` and `yarn_ext_factor` come from config keys that transformers does not know,
/// and llama.cpp does not read them either.
YarnSettings read_yarn_settings(Keys& keys) {
  return {keys.multiplier("rope.scaling.yarn_beta_fast", 32),
          keys.multiplier("rope.scaling.yarn_beta_slow", 1),
          keys.flag("rope.scaling.yarn_truncate", true),
          keys.number("rope.scaling.yarn_log_multiplier", 0)};
}

/// For each pair, radians a position.
Tensor frequencies_of(const RopeSettings& settings) {
  const std::vector<double> ramp = settings.yarn
                                       ? yarn_ramp(settings, *settings.yarn)
                                       : std::vector<double>(settings.rotated_size / 2, 1);
  std::vector<float> frequencies;
  for (size_t pair = 0; pair < ramp.size(); ++pair) {
    const double unscaled =
        std::pow(settings.base, -static_cast<double>(pair) / static_cast<double>(ramp.size()));
    frequencies.push_back(
        static_cast<float>(unscaled * (1 - ramp[pair] + ramp[pair] / settings.factor)));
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

double yarn_gain(double factor, double log_multiplier) {
  return 1 + 0.1 * log_multiplier * std::log(std::max(factor, 1.0));
}

void remove_scaling(RopeSettings& rope) {
  rope.factor = rope.attention_factor = 1;
  rope.yarn.reset();
  rope.takes_divisors = false;
}

Rope::Rope(Weights& weights, const RopeSettings& settings) : settings_(settings) {
  if (!settings.takes_divisors) {
    return;
  }
  const Shape pairs = {settings.rotated_size / 2};
  divisors_ = weights.take_if_present("rope_freqs.weight", pairs);
  if (!divisors_) {
    short_divisors_ = weights.take_if_present("rope_factors_short.weight", pairs);
    long_divisors_ = weights.take_if_present("rope_factors_long.weight", pairs);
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

const RotaryAngles& Rope::angles(Pass& pass) const {
  if (pass.angles.contains(settings_)) {
    return pass.angles.at(settings_);
  }
  const bool is_long = static_cast<double>(pass.context) > settings_.original_context;
  const Tensor frequencies = divided(frequencies_of(settings_), is_long);
  const Tensor radians = unsqueeze(cast(pass.batch.positions(), DType::kF32), 1) * frequencies;
  double magnitude = settings_.attention_factor;
  if (settings_.yarn) {
    magnitude *= yarn_gain(settings_.factor, 1) /
                 yarn_gain(settings_.factor, settings_.yarn->log_multiplier);
  }
  const RotaryAngles angles = {scaled_by(cos(radians), magnitude),
                               scaled_by(sin(radians), magnitude),
                               settings_.pairs == RopePairs::kHalves};
  return pass.angles.emplace(settings_, angles).first->second;
}

}  // namespace packlane::models
