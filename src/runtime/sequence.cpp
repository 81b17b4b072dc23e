#include "runtime/sequence.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/text.h"
#include "runtime/prediction.h"

namespace packlane {
namespace {

void require_known_ids(std::string_view kind, std::span<const int32_t> ids, int64_t vocabulary) {
  for (const int32_t id : ids) {
    if (id < 0 || id >= vocabulary) {
      fail(kind, " ", id, " is outside the vocabulary, whose ids are 0 to ", vocabulary - 1);
    }
  }
}

Event scored(int32_t token, std::span<const float> logits, int64_t alternatives) {
  const Prediction prediction(logits);
  Event event = {.token = token, .logprobs = {{token, prediction.logprob(token)}}};
  for (const int32_t likely : prediction.likeliest(alternatives)) {
    event.logprobs.emplace_back(likely, prediction.logprob(likely));
  }
  return event;
}

}  // namespace

Sequence::Sequence(Request request, int64_t context, int64_t vocabulary)
    : request_(std::move(request)),
      context_(context),
      sampler_(request_.sampling, vocabulary),
      tokens_(request_.prompt) {
  if (tokens_.empty()) {
    fail("the prompt is empty");
  }
  if (std::ssize(tokens_) > context) {
    fail("the prompt has ", tokens_.size(), " tokens, but the context holds only ", context);
  }
  require_known_ids("prompt token", tokens_, vocabulary);
  require_known_ids("stop token", request_.stop_tokens, vocabulary);
  for (const int32_t token : request_.suppressed_tokens) {
    request_.adjustments.biases[token] = -std::numeric_limits<float>::infinity();
  }
  for (const auto& [token, bias] : request_.adjustments.biases) {
    require_known_ids("biased token", {&token, 1}, vocabulary);
  }
}

StopReason Sequence::stop_reason() const {
  if (has_tokens_to_score()) {
    return StopReason::kRunning;
  }
  if (met_stop_token_) {
    return StopReason::kStopToken;
  }
  if (std::ssize(generated()) == request_.max_tokens) {
    return StopReason::kMaxTokens;
  }
  // The last position of the context still predicts one token more.
  return std::ssize(tokens_) > context_ ? StopReason::kContextFull : StopReason::kRunning;
}

int64_t Sequence::tokens_left() const {
  const int64_t room = context_ + 1 - std::ssize(tokens_);
  return request_.max_tokens < 0 ? room
                                 : std::min(room, request_.max_tokens - std::ssize(generated()));
}

Event Sequence::pick(std::span<const float> logits) {
  const int32_t token = sampler_.sample(adjusted(logits), tokens_);
  Event event =
      request_.top_logprobs ? scored(token, logits, *request_.top_logprobs) : Event{.token = token};
  if (std::ranges::count(request_.stop_tokens, token) > 0) {
    met_stop_token_ = true;
    event.token.reset();
    return event;
  }
  LogitAdjustments& adjustments = request_.adjustments;
  if (adjustments.presence_penalty != 0 || adjustments.frequency_penalty != 0) {
    const bool is_new = std::ranges::count(generated(), token) == 0;
    adjustments.biases[token] -=
        adjustments.frequency_penalty + (is_new ? adjustments.presence_penalty : 0);
  }
  tokens_.push_back(token);
  return event;
}

bool Sequence::has_tokens_to_score() const {
  return request_.scores_prompt && next_scored_ < request_.prompt.size();
}

Event Sequence::score(std::span<const float> logits) {
  Event event = scored(tokens_.at(next_scored_++), logits, request_.top_logprobs.value_or(0));
  event.is_of_prompt = true;
  return event;
}

std::span<const float> Sequence::adjusted(std::span<const float> logits) {
  std::vector<uint8_t> allowed;
  if (request_.allowed_tokens) {
    allowed =
        request_.allowed_tokens(generated().empty() ? std::nullopt : std::optional(tokens_.back()));
  }
  if (allowed.empty() && request_.adjustments.biases.empty()) {
    return logits;
  }
  adjusted_.assign(logits.begin(), logits.end());
  for (const auto& [token, bias] : request_.adjustments.biases) {
    adjusted_.at(token) += bias;
  }
  for (size_t token = 0; token < adjusted_.size() && !allowed.empty(); ++token) {
    if (token / 8 >= allowed.size() || (allowed[token / 8] >> (token % 8) & 1) == 0) {
      adjusted_[token] = -std::numeric_limits<float>::infinity();
    }
  }
  return adjusted_;
}

}  // namespace packlane
