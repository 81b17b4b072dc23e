// The token loop, for any number of requests.
#pragma once

#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "packlane/runtime/sampling_options.h"
#include "packlane/runtime/session.h"
#include "packlane/runtime/speculation.h"

namespace packlane {

enum class StopReason : uint8_t { kRunning, kStopToken, kMaxTokens, kContextFull, kError };

/// What is added to logits before sampling, as OpenAI's API defines it.
struct LogitAdjustments {
  std::map<int32_t, float> biases = {};
  /// Subtracted once for a token that has been generated.
  float presence_penalty = 0;
  /// Subtracted for each time that it has.
  float frequency_penalty = 0;
};

struct Request {
  std::vector<int32_t> prompt;
  SamplingOptions sampling = {};
  std::vector<int32_t> stop_tokens = {};
  /// A negative number sets no limit.
  int64_t max_tokens = -1;
  LogitAdjustments adjustments = {};
  /// They are never generated.
  std::vector<int32_t> suppressed_tokens = {};
  /// If set, each token comes with its log-probability and those of this many of the likeliest.
  std::optional<int64_t> top_logprobs = std::nullopt;
  /// A grammar. It is called before each token with the one generated before, if any, and gives a
  /// bit for each token that may come, lowest first. No bits at all allow every token.
  std::function<std::vector<uint8_t>(std::optional<int32_t> previous)> allowed_tokens = nullptr;
  /// A request reuses only what requests of the same scope have left in the slots.
  std::string cache_scope = {};
  /// How much of the prompt the next request is likely to start with. By default all but its last
  /// token. It matters only to states that cannot be rewound.
  std::optional<int64_t> stable_tokens = std::nullopt;
  /// Whether the reply must be that of a fresh start. With `Manifest::has_prompt_core`, that means
  /// running the tokens of earlier replies again.
  bool is_repeatable = true;
  /// Whether each token of the prompt but the first comes as an event too, with its
  /// log-probabilities. All of the prompt must then run.
  bool scores_prompt = false;
};

using RequestId = int64_t;

/// A token of a reply, or its end, or both.
struct Event {
  RequestId request = 0;
  /// A stop token is not given out.
  std::optional<int32_t> token = std::nullopt;
  /// Whether the token is one of the prompt's, for `Request::scores_prompt`.
  bool is_of_prompt = false;
  /// The token's own first. A stop token has them too.
  std::vector<std::pair<int32_t, double>> logprobs = {};
  StopReason stop_reason = StopReason::kRunning;
  /// How many tokens of the prompt did not have to run.
  int64_t cached_tokens = 0;
  /// How many guesses have run for this reply so far, and how many of them were right.
  int64_t drafted_tokens = 0;
  int64_t accepted_tokens = 0;
  /// For kError. The other requests go on.
  std::exception_ptr error = nullptr;
};

/// Shares a session's slots among requests, which wait for one in their order. A seeded request
/// gets the same reply whatever else runs. One thread may use it at a time.
class Scheduler {
 public:
  /// The session must outlive the scheduler.
  explicit Scheduler(Session& session, const Speculation& speculation = {});
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  ~Scheduler();

  /// Throws what `submit` would. Any thread may call it.
  void check(const Request& request) const;
  /// Throws for an empty prompt, one longer than the context, an id outside the vocabulary, and a
  /// sampling option out of range.
  RequestId submit(Request request);
  /// The request gets no more events. One that has ended is left alone.
  void cancel(RequestId request);

  /// Runs one batch of one prompt, and then every reply in a single pass. A reply gets one token,
  /// and one more for each right guess.
  std::vector<Event> step();

  [[nodiscard]] bool is_idle() const;
  [[nodiscard]] int64_t busy_slots() const;
  /// How many tokens of its prompt a request has found in a slot so far.
  [[nodiscard]] int64_t cached_tokens(RequestId request) const;

 private:
  class Rounds;
  std::unique_ptr<Rounds> rounds_;
};

}  // namespace packlane
