// The token loop, over anything that can run a model.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "runtime/sequence.h"

namespace packlane {

/// A model with its KV cache.
class Executor {
 public:
  virtual ~Executor() = default;

  [[nodiscard]] virtual int64_t context_length() const = 0;
  /// The most tokens that one call of `forward` takes.
  [[nodiscard]] virtual int64_t batch_tokens() const = 0;
  [[nodiscard]] virtual int64_t vocabulary() const = 0;
  /// Runs tokens of which the first is at `position`. Gives the logits of the last one, which are
  /// valid until the next call.
  virtual std::span<const float> forward(std::span<const int32_t> tokens, int64_t position) = 0;
};

class Generator {
 public:
  /// A negative `max_tokens` sets no limit. The executor must outlive the generator.
  Generator(Executor& executor, std::vector<int32_t> prompt, const SamplingOptions& options,
            std::vector<int32_t> stop_tokens, int64_t max_tokens);

  /// Before `next`: says what the executor's cache holds, and gives how much of that is kept.
  int64_t reuse(std::span<const int32_t> cached);
  /// The next token, or nothing once generation has stopped. A stop token is not given out. A token
  /// is run only when the one after it is asked for, so the first call runs the prompt.
  std::optional<int32_t> next();
  /// kRunning until `next` has given nothing.
  [[nodiscard]] StopReason stop_reason() const { return stop_reason_; }

 private:
  std::span<const float> run_pending_tokens();

  Executor& executor_;
  Sequence sequence_;
  /// How many of its tokens are in the executor's cache.
  int64_t cached_ = 0;
  StopReason stop_reason_ = StopReason::kRunning;
};

}  // namespace packlane
