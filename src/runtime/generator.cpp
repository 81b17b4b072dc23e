#include "runtime/generator.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace packlane {

Generator::Generator(Executor& executor, std::vector<int32_t> prompt,
                     const SamplingOptions& options, std::vector<int32_t> stop_tokens,
                     int64_t max_tokens)
    : executor_(executor),
      sequence_(
          std::move(prompt), options,
          {executor.context_length(), executor.vocabulary(), std::move(stop_tokens), max_tokens}) {
  if (executor.batch_tokens() < 1) {
    fail("a batch must hold at least one token, not ", executor.batch_tokens());
  }
}

int64_t Generator::reuse(std::span<const int32_t> cached) {
  cached_ = sequence_.reusable(cached);
  return cached_;
}

std::optional<int32_t> Generator::next() {
  std::optional<int32_t> token;
  if (sequence_.stop_reason() == StopReason::kRunning) {
    token = sequence_.pick(run_pending_tokens());
  }
  stop_reason_ = token ? StopReason::kRunning : sequence_.stop_reason();
  return token;
}

std::span<const float> Generator::run_pending_tokens() {
  const std::span<const int32_t> tokens = sequence_.tokens();
  std::span<const float> logits;
  while (cached_ < std::ssize(tokens)) {
    const int64_t count = std::min<int64_t>(executor_.batch_tokens(), std::ssize(tokens) - cached_);
    logits = executor_.forward(tokens.subspan(cached_, count), cached_);
    cached_ += count;
  }
  return logits;
}

}  // namespace packlane
