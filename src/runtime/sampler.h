#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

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

/// Applies the penalty, top-k, top-p, min-p and the temperature, in that order, then draws. The
/// same seed and logits give the same tokens on every platform.
class Sampler {
 public:
  /// Throws for an option out of range.
  Sampler(const SamplingOptions& options, int64_t vocabulary);

  /// `history` is the sequence so far, prompt included. Allocates nothing.
  int32_t sample(std::span<const float> logits, std::span<const int32_t> history = {});

 private:
  struct Candidate {
    float logit;
    int32_t token;

    /// Ties go to the lower id, so that no result depends on a library's way of sorting.
    [[nodiscard]] bool beats(const Candidate& other) const {
      return logit > other.logit || (logit == other.logit && token < other.token);
    }
  };
  using Candidates = std::span<Candidate>;

  /// Fills `candidates_` with the penalised logits, and gives the best.
  Candidate load(std::span<const float> logits, std::span<const int32_t> history);
  Candidates keep_top_k();
  [[nodiscard]] Candidates keep_top_p_and_min_p(Candidates candidates, double peak) const;
  int32_t draw(Candidates candidates, const Candidate& best);

  SamplingOptions options_;
  std::vector<Candidate> candidates_;
  /// The standard fixes this engine's output, but not that of its distributions.
  std::mt19937_64 random_;
};

}  // namespace packlane
