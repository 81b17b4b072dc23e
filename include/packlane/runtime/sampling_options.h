#pragma once

#include <cstdint>

namespace packlane {

/// The meanings and defaults are llama.cpp's.
struct SamplingOptions {
  /// 0 picks the likeliest token.
  double temperature = 0.8;
  /// Keeps this many of the likeliest tokens. 0 keeps all.
  int64_t top_k = 40;
  /// Keeps the fewest tokens that have this much of the probability left by top-k. 1 keeps all.
  double top_p = 0.95;
  /// Keeps tokens at least this many times as likely as the likeliest. 0 keeps all.
  double min_p = 0.05;
  /// Divides the positive logits of recent tokens, and multiplies their negative ones.
  double repeat_penalty = 1.0;
  /// How many tokens count as recent. -1 means all.
  int64_t repeat_last_n = 64;
  uint64_t seed = 0;
};

}  // namespace packlane
