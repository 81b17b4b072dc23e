// Decides how many guesses each reply of a step gets.
#pragma once

#include "runtime/speculation/estimates.h"

namespace packlane {

struct Draft {
  std::vector<Guess> guesses;
  /// How many of them are run. The first of the others is still compared with what comes, for free.
  size_t length = 0;
};

class Speculator {
 public:
  Speculator(Session& session, const Speculation& speculation);

  /// A draft for each reply, such that all rows fit one step.
  std::vector<Draft> plan(std::span<const OpenReply> replies);
  /// `picked` are the tokens that the step gave the reply.
  void note_outcome(const Draft& draft, std::span<const int32_t> picked);
  void note_step(size_t rows, double seconds) { costs_.note(rows, seconds); }

 private:
  std::vector<Guess> guess(const OpenReply& reply, int64_t limit);
  [[nodiscard]] bool pays_to_guess(double chance_so_far) const;
  /// The chance that the first `count` guesses are all right.
  [[nodiscard]] double chance_of(const Draft& draft, size_t count) const;
  /// The tokens that a step with these drafts is expected to give, for its cost.
  [[nodiscard]] double rate_of(std::span<const Draft> drafts, size_t rows) const;

  Speculation settings_;
  std::unique_ptr<Drafter> drafter_;
  int64_t step_rows_;
  bool replays_;
  StepCosts costs_;
  Acceptance acceptance_;
  /// Of one guess of a drafter that runs a model, in steps of one row.
  double guess_cost_ = 0;
};

}  // namespace packlane
