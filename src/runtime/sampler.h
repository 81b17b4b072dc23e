#pragma once

#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "packlane/runtime/sampling_options.h"

namespace packlane {

/// Applies the penalty, top-k, top-p, min-p and the temperature, in that order, then draws. The
/// same seed and logits give the same tokens on every platform.
class Sampler {
 public:
  /// Throws for an option out of range.
  Sampler(const SamplingOptions& options, int64_t vocabulary);

  [[nodiscard]] size_t vocabulary() const { return candidates_.size(); }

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
