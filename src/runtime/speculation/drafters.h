// The sources of guesses at a reply's next tokens.
#pragma once

#include <memory>

#include "runtime/sequence.h"

namespace packlane {

inline constexpr size_t kConfidenceLevels = 8;

struct Guess {
  int32_t token;
  /// Below kConfidenceLevels. How often each level is right is learned.
  size_t confidence;
};

/// A reply whose last token has been picked, and has not run yet.
struct OpenReply {
  int64_t slot;
  const Sequence* sequence;
  /// How many of its last tokens have not run.
  int64_t pending;
  /// For a prediction head: the hidden state from which the last token was picked.
  std::optional<Tensor> hidden;
};

class Drafter {
 public:
  virtual ~Drafter() = default;

  /// Starts a draft. The reply must outlive it.
  virtual void begin(const OpenReply& reply) = 0;
  /// The token after those guessed so far, if it has an idea.
  virtual std::optional<Guess> next() = 0;
  /// Whether a guess takes time that is worth counting.
  [[nodiscard]] virtual bool runs_a_model() const = 0;
};

/// Null for no speculation. Throws if the source does not fit the session.
std::unique_ptr<Drafter> make_drafter(Session& session, const Speculation& speculation);

}  // namespace packlane
