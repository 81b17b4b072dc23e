// One text as it is generated: its tokens, how the next is picked, and when it ends.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "runtime/sampler.h"

namespace packlane {

enum class StopReason : uint8_t { kRunning, kStopToken, kMaxTokens, kContextFull };

struct SequenceLimits {
  int64_t context = 0;
  int64_t vocabulary = 0;
  std::vector<int32_t> stop_tokens;
  /// A negative number sets no limit.
  int64_t max_tokens = -1;
};

/// What is added to logits before sampling, as OpenAI's API defines it.
struct Steering {
  std::map<int32_t, float> biases;
  /// Taken off once for a token that has been generated.
  float presence_penalty = 0;
  /// Taken off for each time that it has.
  float frequency_penalty = 0;
};

class Sequence {
 public:
  /// Throws for an empty prompt, one longer than the context, and an id outside the vocabulary.
  Sequence(std::vector<int32_t> prompt, const SamplingOptions& options, SequenceLimits limits,
           Steering steering = {});

  /// The prompt, then what was generated.
  [[nodiscard]] std::span<const int32_t> tokens() const { return tokens_; }
  [[nodiscard]] StopReason stop_reason() const;

  /// How many tokens need not run again on a cache that holds `cached`. The last always must,
  /// for its logits.
  [[nodiscard]] int64_t reusable(std::span<const int32_t> cached) const;

  /// Appends and gives the token that follows these logits, unless it is a stop token. `allowed`
  /// has a bit for each token, lowest first, or is empty.
  std::optional<int32_t> pick(std::span<const float> logits, std::span<const uint8_t> allowed = {});

 private:
  std::span<const float> steered(std::span<const float> logits, std::span<const uint8_t> allowed);

  Sampler sampler_;
  std::vector<int32_t> tokens_;
  SequenceLimits limits_;
  Steering steering_;
  std::vector<float> steered_;
  int64_t generated_ = 0;
  bool met_stop_token_ = false;
};

}  // namespace packlane
