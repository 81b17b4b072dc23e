#include "generate/generator.h"

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace packlane {
namespace {

void require_known_ids(std::string_view kind, std::span<const int32_t> ids, int64_t vocabulary) {
  for (const int32_t id : ids) {
    if (id < 0 || id >= vocabulary) {
      fail(kind, " ", id, " is outside the vocabulary, whose ids are 0 to ", vocabulary - 1);
    }
  }
}

}  // namespace

Generator::Generator(Executor& executor, std::vector<int32_t> prompt,
                     const SamplingOptions& options, std::vector<int32_t> stop_tokens,
                     int64_t max_tokens)
    : executor_(executor),
      sampler_(options, executor.vocabulary()),
      tokens_(std::move(prompt)),
      stop_tokens_(std::move(stop_tokens)),
      max_tokens_(max_tokens) {
  if (tokens_.empty()) {
    fail("the prompt is empty");
  }
  if (std::ssize(tokens_) > executor.context_length()) {
    fail("the prompt has ", tokens_.size(), " tokens, but the context holds only ",
         executor.context_length());
  }
  require_known_ids("prompt token", tokens_, executor.vocabulary());
  require_known_ids("stop token", stop_tokens_, executor.vocabulary());
  if (executor.batch_tokens() < 1) {
    fail("a batch must hold at least one token, not ", executor.batch_tokens());
  }
  // The last position of the context still predicts one token more.
  tokens_.reserve(executor.context_length() + 1);
}

std::optional<int32_t> Generator::next() {
  if (stop_reason_ != StopReason::kRunning) {
    return std::nullopt;
  }
  if (generated_ == max_tokens_) {
    stop_reason_ = StopReason::kMaxTokens;
    return std::nullopt;
  }
  if (std::ssize(tokens_) > executor_.context_length()) {
    stop_reason_ = StopReason::kContextFull;
    return std::nullopt;
  }
  const int32_t token = sampler_.sample(run_pending_tokens(), tokens_);
  if (std::ranges::find(stop_tokens_, token) != stop_tokens_.end()) {
    stop_reason_ = StopReason::kStopToken;
    return std::nullopt;
  }
  tokens_.push_back(token);
  ++generated_;
  return token;
}

std::span<const float> Generator::run_pending_tokens() {
  std::span<const float> logits;
  while (cached_ < std::ssize(tokens_)) {
    const int64_t count =
        std::min<int64_t>(executor_.batch_tokens(), std::ssize(tokens_) - cached_);
    logits = executor_.forward(std::span(tokens_).subspan(cached_, count), cached_);
    cached_ += count;
  }
  return logits;
}

}  // namespace packlane
