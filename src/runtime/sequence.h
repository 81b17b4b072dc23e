// One text as it is generated: its tokens, how the next is picked, and when it ends.
#pragma once

#include <span>
#include <vector>

#include "packlane/runtime/scheduler.h"
#include "runtime/sampler.h"

namespace packlane {

class Sequence {
 public:
  /// Throws what `Scheduler::submit` does.
  Sequence(Request request, int64_t context, int64_t vocabulary);

  [[nodiscard]] const Request& request() const { return request_; }
  /// The prompt, then what was generated.
  [[nodiscard]] std::span<const int32_t> tokens() const { return tokens_; }
  [[nodiscard]] StopReason stop_reason() const;
  /// How many more tokens the limit and the context allow.
  [[nodiscard]] int64_t tokens_left() const;
  [[nodiscard]] const Sampler& sampler() const { return sampler_; }

  /// Appends the token that follows these logits, unless it is a stop token. The event has the
  /// token and its log-probabilities.
  Event pick(std::span<const float> logits);

  [[nodiscard]] bool has_tokens_to_score() const;
  /// The next of the prompt's tokens, with its log-probabilities under the logits before it.
  Event score(std::span<const float> logits);

 private:
  [[nodiscard]] std::span<const int32_t> generated() const {
    return tokens().subspan(request_.prompt.size());
  }
  std::span<const float> adjusted(std::span<const float> logits);

  Request request_;
  int64_t context_;
  Sampler sampler_;
  std::vector<int32_t> tokens_;
  std::vector<float> adjusted_;
  size_t next_scored_ = 1;
  bool met_stop_token_ = false;
};

}  // namespace packlane
