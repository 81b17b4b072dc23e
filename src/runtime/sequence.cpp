#include "runtime/sequence.h"

#include <algorithm>
#include <limits>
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

Sequence::Sequence(std::vector<int32_t> prompt, const SamplingOptions& options,
                   SequenceLimits limits, Steering steering)
    : sampler_(options, limits.vocabulary),
      tokens_(std::move(prompt)),
      limits_(std::move(limits)),
      steering_(std::move(steering)) {
  if (tokens_.empty()) {
    fail("the prompt is empty");
  }
  if (std::ssize(tokens_) > limits_.context) {
    fail("the prompt has ", tokens_.size(), " tokens, but the context holds only ",
         limits_.context);
  }
  require_known_ids("prompt token", tokens_, limits_.vocabulary);
  require_known_ids("stop token", limits_.stop_tokens, limits_.vocabulary);
  for (const auto& [token, bias] : steering_.biases) {
    require_known_ids("biased token", {&token, 1}, limits_.vocabulary);
  }
}

StopReason Sequence::stop_reason() const {
  if (met_stop_token_) {
    return StopReason::kStopToken;
  }
  if (generated_ == limits_.max_tokens) {
    return StopReason::kMaxTokens;
  }
  // The last position of the context still predicts one token more.
  return std::ssize(tokens_) > limits_.context ? StopReason::kContextFull : StopReason::kRunning;
}

int64_t Sequence::reusable(std::span<const int32_t> cached) const {
  return std::ranges::mismatch(cached, tokens().first(tokens_.size() - 1)).in1 - cached.begin();
}

std::optional<int32_t> Sequence::pick(std::span<const float> logits,
                                      std::span<const uint8_t> allowed) {
  const int32_t token = sampler_.sample(steered(logits, allowed), tokens_);
  if (std::ranges::count(limits_.stop_tokens, token) > 0) {
    met_stop_token_ = true;
    return std::nullopt;
  }
  if (steering_.presence_penalty != 0 || steering_.frequency_penalty != 0) {
    const bool is_new = std::ranges::count(tokens().last(generated_), token) == 0;
    steering_.biases[token] -=
        steering_.frequency_penalty + (is_new ? steering_.presence_penalty : 0);
  }
  tokens_.push_back(token);
  ++generated_;
  return token;
}

std::span<const float> Sequence::steered(std::span<const float> logits,
                                         std::span<const uint8_t> allowed) {
  if (std::ssize(logits) != limits_.vocabulary || (allowed.empty() && steering_.biases.empty())) {
    return logits;
  }
  steered_.assign(logits.begin(), logits.end());
  for (const auto& [token, bias] : steering_.biases) {
    steered_[token] += bias;
  }
  for (size_t token = 0; token < steered_.size() && !allowed.empty(); ++token) {
    if (token / 8 >= allowed.size() || (allowed[token / 8] >> (token % 8) & 1) == 0) {
      steered_[token] = -std::numeric_limits<float>::infinity();
    }
  }
  return steered_;
}

}  // namespace packlane
