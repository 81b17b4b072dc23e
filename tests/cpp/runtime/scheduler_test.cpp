// The token loop, over a model that counts.
#include "packlane/runtime/scheduler.h"

#include "check.h"
#include "packlane/base/error.h"

namespace packlane::testing {
namespace {

using Ids = std::vector<int32_t>;

constexpr int64_t kVocabulary = 10;
constexpr SamplingOptions kGreedy = {.temperature = 0};

/// Favours the id after the last token, and then the one after that.
struct CountingModule final : Module {
  explicit CountingModule(int64_t context = 16, int64_t batch = 3) {
    const auto entry = [](const std::string& name, int64_t rows) {
      return EntryPoint{
          name, {{{rows}, DType::kI32}, {{2}, DType::kI32}}, {}, {{{1, kVocabulary}, DType::kF32}}};
    };
    manifest.context = context;
    manifest.entry_points = {entry("prefill", batch), entry("decode", 1)};
  }

  Tensors call(std::string_view /*name*/, const Tensors& inputs) override {
    Ids tokens = inputs[0].to_ints();
    const Ids span = inputs[1].to_ints();
    tokens.resize(span[1]);
    if (tokens.back() == failing_token) {
      throw Error("the module failed");
    }
    positions.push_back(span[0]);
    calls.push_back(tokens);
    std::vector<float> logits(kVocabulary);
    logits[(tokens.back() + 1) % kVocabulary] = 3;
    logits[(tokens.back() + 2) % kVocabulary] = 2;
    return {Tensor({1, kVocabulary}, logits)};
  }

  Manifest manifest;
  int32_t failing_token = -1;
  /// The tokens of each call, and the position of the first.
  std::vector<Ids> calls;
  Ids positions;
};

struct Reply {
  Ids tokens;
  Event last;
};

struct Engine {
  explicit Engine(int64_t context = 16, int64_t batch = 3) : module(context, batch) {}

  /// By the order of the requests.
  std::map<RequestId, Reply> drain() {
    std::map<RequestId, Reply> replies;
    while (!scheduler.is_idle()) {
      for (const Event& event : scheduler.step()) {
        Reply& reply = replies[event.request];
        CHECK_EQ(reply.last.stop_reason, StopReason::kRunning);
        reply.last = event;
        if (event.token) {
          reply.tokens.push_back(*event.token);
        }
      }
    }
    return replies;
  }

  Reply answer(const Request& request) {
    const RequestId id = scheduler.submit(request);
    return drain().at(id);
  }

  CountingModule module;
  Session session{module.manifest, module};
  Scheduler scheduler{session};
};

TEST(the_prompt_runs_in_batches_and_each_token_only_when_needed) {
  const std::pair<int64_t, std::vector<Ids>> cases[] = {
      {1, {{9}, {8}, {7}, {2}, {3}}},
      {2, {{9, 8}, {7, 2}, {3}}},
      {3, {{9, 8, 7}, {2}, {3}}},
      {16, {{9, 8, 7, 2}, {3}}},
  };
  for (const auto& [batch, calls] : cases) {
    Engine engine(16, batch);
    CHECK_EQ(engine.answer({{9, 8, 7, 2}, kGreedy, {}, 2}).tokens, Ids{3, 4});
    CHECK_EQ(engine.module.calls, calls);
    CHECK_EQ(engine.module.positions.back(), 4);
  }
}

TEST(generation_stops_for_the_first_reason_met) {
  struct Case {
    int64_t context;
    Ids stop_tokens;
    int64_t max_tokens;
    Ids expected;
    StopReason reason;
    size_t calls;
  };
  const Case cases[] = {
      {16, {9, 5}, -1, {3, 4}, StopReason::kStopToken, 3},
      {16, {3}, -1, {}, StopReason::kStopToken, 1},
      // A stop token in the prompt stops nothing.
      {16, {2}, 3, {3, 4, 5}, StopReason::kMaxTokens, 3},
      {16, {5}, 2, {3, 4}, StopReason::kMaxTokens, 2},
      {16, {}, 0, {}, StopReason::kMaxTokens, 0},
      // The last position of the context still predicts a token.
      {5, {}, -1, {3, 4, 5, 6}, StopReason::kContextFull, 4},
      {2, {}, 9, {3}, StopReason::kContextFull, 1},
  };
  for (const Case& each : cases) {
    const check::Context context("case " + std::to_string(&each - cases));
    Engine engine(each.context);
    const Reply reply = engine.answer({{1, 2}, kGreedy, each.stop_tokens, each.max_tokens});
    CHECK_EQ(reply.tokens, each.expected);
    CHECK_EQ(reply.last.stop_reason, each.reason);
    CHECK_EQ(engine.module.calls.size(), each.calls);
  }
}

TEST(the_penalty_covers_the_prompt_and_what_was_generated) {
  // The odd ids of the prompt are passed over. After 8, both favourites are in the prompt; after 0,
  // only the penalty on the generated 2 lets 1 win.
  CHECK_EQ(
      Engine().answer({{1, 3, 5, 7, 9, 0}, {.temperature = 0, .repeat_penalty = 2}, {}, 7}).tokens,
      Ids{2, 4, 6, 8, 9, 0, 1});
}

TEST(a_prompt_reuses_only_the_prefixes_of_its_own_scope) {
  Engine engine;
  Request request = {{1, 2, 3, 4}, kGreedy, {}, 3};
  CHECK_EQ(engine.answer(request).last.cached_tokens, 0);
  request.prompt = {1, 2, 3, 4, 5, 9, 9};
  CHECK_EQ(engine.answer(request).last.cached_tokens, 5);
  CHECK_EQ(engine.answer(request).last.cached_tokens, 6);
  request.cache_scope = "another client";
  CHECK_EQ(engine.answer(request).last.cached_tokens, 0);
}

TEST(a_request_that_fails_or_is_cancelled_leaves_the_others_alone) {
  Engine engine;
  engine.module.failing_token = 3;
  const RequestId failing = engine.scheduler.submit({{1}, kGreedy, {}, 5});
  const RequestId cancelled = engine.scheduler.submit({{4}, kGreedy, {}, 5});
  const RequestId last = engine.scheduler.submit({{1, 2, 6}, kGreedy, {}, 2});
  engine.scheduler.cancel(cancelled);
  const auto replies = engine.drain();
  CHECK_EQ(replies.at(failing).tokens, Ids{2, 3});
  CHECK_THROWS(std::rethrow_exception(replies.at(failing).last.error), "the module failed");
  CHECK(!replies.contains(cancelled));
  CHECK_EQ(replies.at(last).tokens, Ids{7, 8});
}

TEST(a_prompt_that_cannot_run_is_refused) {
  Engine engine;
  Scheduler& scheduler = engine.scheduler;
  CHECK_THROWS(scheduler.submit({{}}), "the prompt is empty");
  CHECK_THROWS(scheduler.submit({Ids(17)}),
               "the prompt has 17 tokens, but the context holds only 16");
  CHECK_THROWS(scheduler.submit({{1, 10}}), "prompt token 10 is outside");
  CHECK_THROWS(scheduler.submit({{-1}}), "prompt token -1 is outside");
  CHECK_THROWS(scheduler.submit({{1}, kGreedy, {10}}), "stop token 10 is outside");
  CHECK(scheduler.is_idle());
}

}  // namespace
}  // namespace packlane::testing
