#include "runtime/speculation/speculator.h"

#include "base/text.h"
#include "runtime/stopwatch.h"

namespace packlane {
namespace {

/// Estimates are noisy, so drafts must promise this much more than a plain step.
constexpr double kLeastGain = 1.04;
/// After a wrong guess, a recurrent model runs the right ones again. With more of those than this,
/// it catches up before it guesses again.
constexpr int64_t kMostReplayedRows = 4;

}  // namespace

Speculator::Speculator(Session& session, const Speculation& speculation)
    : settings_(speculation),
      drafter_(make_drafter(session, speculation)),
      step_rows_(session.step_rows()),
      replays_(session.memory().has_recurrent_state()),
      costs_(step_rows_) {
  if (settings_.min_draft < 0 || settings_.min_draft > settings_.max_draft) {
    fail("the shortest draft must be from 0 to the longest, ", settings_.max_draft, ", not ",
         settings_.min_draft);
  }
}

std::vector<Draft> Speculator::plan(std::span<const OpenReply> replies) {
  std::vector<Draft> drafts(replies.size());
  if (drafter_ == nullptr) {
    return drafts;
  }
  int64_t rows = 0;
  for (const OpenReply& reply : replies) {
    rows += reply.pending;
  }
  for (size_t i = 0; i < replies.size(); ++i) {
    if (replies[i].pending <= kMostReplayedRows) {
      const int64_t room = replies[i].sequence->tokens_left() - 1;
      drafts[i].guesses =
          guess(replies[i], std::min({settings_.max_draft, room, step_rows_ - rows}));
      drafts[i].length = std::min<size_t>(settings_.min_draft, drafts[i].guesses.size());
      rows += static_cast<int64_t>(drafts[i].length);
    }
  }

  // Each further row goes to the guess that is likeliest to be kept.
  std::vector<Draft> best = drafts;
  double best_rate = rate_of(drafts, rows) * kLeastGain;
  const auto next_chance = [this](const Draft& draft) {
    return draft.length < draft.guesses.size() ? chance_of(draft, draft.length + 1) : 0;
  };
  while (costs_.is_calibrated() && rows < step_rows_) {
    Draft& likeliest = *std::ranges::max_element(drafts, {}, next_chance);
    if (next_chance(likeliest) == 0) {
      break;
    }
    ++likeliest.length;
    if (const double rate = rate_of(drafts, ++rows); rate > best_rate) {
      best = drafts;
      best_rate = rate;
    }
  }
  return best;
}

void Speculator::note_outcome(const Draft& draft, std::span<const int32_t> picked) {
  for (size_t i = 0; i < std::min(picked.size(), draft.guesses.size()); ++i) {
    acceptance_.note(draft.guesses[i].confidence, draft.guesses[i].token == picked[i]);
  }
}

std::vector<Guess> Speculator::guess(const OpenReply& reply, int64_t limit) {
  Draft draft;
  const auto goes_on = [&] {
    const int64_t count = std::ssize(draft.guesses);
    return count < limit && (count < settings_.min_draft || pays_to_guess(chance_of(draft, count)));
  };
  if (!goes_on()) {
    acceptance_.note_idle_step();
    guess_cost_ *= 0.998;
    return {};
  }
  drafter_->begin(reply);
  while (goes_on()) {
    const Stopwatch watch;
    const std::optional<Guess> next = drafter_->next();
    if (!next) {
      break;
    }
    // The limit keeps a first call's page faults from ending the drafts.
    const double cost = std::min(costs_.in_steps(watch.seconds()), guess_cost_ + 0.5);
    guess_cost_ += (cost - guess_cost_) * 0.2;
    draft.guesses.push_back(*next);
  }
  return draft.guesses;
}

bool Speculator::pays_to_guess(double chance_so_far) const {
  return !drafter_->runs_a_model() ||
         chance_so_far * acceptance_.of_any_guess() > guess_cost_ + costs_.of_one_more_row();
}

double Speculator::chance_of(const Draft& draft, size_t count) const {
  double chance = 1;
  for (const Guess& guess : std::span(draft.guesses).first(count)) {
    chance *= acceptance_.of(guess.confidence);
  }
  return chance;
}

double Speculator::rate_of(std::span<const Draft> drafts, size_t rows) const {
  double tokens = 0;
  double replayed = 0;
  for (const Draft& draft : drafts) {
    double own = 0;
    for (size_t count = 0; count <= draft.length; ++count) {
      own += chance_of(draft, count);
    }
    tokens += own;
    replayed += own - chance_of(draft, draft.length) * static_cast<double>(draft.length + 1);
  }
  return tokens / (costs_.of(rows) + (replays_ ? replayed * costs_.of_one_more_row() : 0));
}

}  // namespace packlane
