// How long drafts become, for costs and outcomes that are given and not measured.
#include "check.h"
#include "runtime/speculation/speculator.h"

namespace packlane::testing {
namespace {

using Ids = std::vector<int32_t>;

struct IdleModule final : Module {
  Tensors call(std::string_view /*name*/, const Tensors& /*inputs*/) override { return {}; }
};

struct Planner {
  static Manifest manifest() {
    Manifest stated;
    stated.entry_points = {{"decode_rows", {{{16}, DType::kI32}}}};
    return stated;
  }

  Draft draft_for(const Ids& text) {
    const Sequence sequence({text}, 1000, 100);
    const OpenReply reply = {0, &sequence, 1, std::nullopt};
    return speculator.plan({&reply, 1})[0];
  }

  /// The length of the drafts after many steps, in which each further row costs this share of one.
  size_t settled_length(double row_cost, bool are_right) {
    Ids text(90);
    for (size_t i = 0; i < text.size(); ++i) {
      text[i] = static_cast<int32_t>(i % 30);
    }
    for (int step = 0; step < 200; ++step) {
      const Draft draft = draft_for(text);
      Ids picked = {99};
      for (size_t i = 0; are_right && i < draft.length; ++i) {
        picked.insert(picked.end() - 1, draft.guesses[i].token);
      }
      picked.back() = are_right && draft.length < 15 ? draft.guesses[draft.length].token : 99;
      speculator.note_outcome(draft, picked);
      speculator.note_step(draft.length + 1,
                           0.01 * (1 + row_cost * static_cast<double>(draft.length)));
    }
    return draft_for(text).length;
  }

  IdleModule module;
  Session session{manifest(), module};
  Speculator speculator{session, {}};
};

Ids tokens_of(const Draft& draft) {
  Ids tokens;
  for (const Guess& guess :
       std::span(draft.guesses).first(std::min<size_t>(5, draft.guesses.size()))) {
    tokens.push_back(guess.token);
  }
  return tokens;
}

TEST(guesses_follow_the_longest_match_and_then_the_latest) {
  CHECK_EQ(tokens_of(Planner().draft_for({1, 2, 3, 4, 2, 5, 6, 1, 2})), Ids{3, 4, 2, 5, 6});
  CHECK_EQ(tokens_of(Planner().draft_for({2, 3, 2, 4, 2})), Ids{4, 2, 4, 2, 4});
  CHECK_EQ(tokens_of(Planner().draft_for({1, 2, 3})), Ids{});
}

TEST(a_draft_is_as_long_as_its_acceptance_and_its_cost_make_worthwhile) {
  CHECK_EQ(Planner().settled_length(0.1, true), 15U);
  CHECK_EQ(Planner().settled_length(0.1, false), 0U);
  CHECK_EQ(Planner().settled_length(1.5, true), 0U);
}

}  // namespace
}  // namespace packlane::testing
