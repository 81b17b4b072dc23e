#include "packlane/runtime/scheduler.h"

#include <algorithm>
#include <list>

#include "packlane/tensor/ops.h"
#include "runtime/speculation/speculator.h"
#include "runtime/stopwatch.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

/// A free slot's text is given up for a match only if that covers this much of the prompt.
constexpr double kWorthwhileMatch = 0.1;

}  // namespace

class Scheduler::Rounds {
 public:
  struct Job {
    RequestId id;
    Sequence sequence;
    std::optional<int64_t> slot = std::nullopt;
    /// Whether its slot has been cut back to what it shares with the job.
    bool has_started = false;
    bool has_ended = false;
    int64_t cached_tokens = 0;
    int64_t drafted_tokens = 0;
    int64_t accepted_tokens = 0;
    /// As in OpenReply.
    std::optional<Tensor> hidden = std::nullopt;
  };

  Rounds(Session& session, const Speculation& speculation)
      : session_(session), memory_(session.memory()), speculator_(session, speculation) {
    for (int64_t slot = 0; slot < memory_.slots(); ++slot) {
      free_slots_.push_back(slot);
    }
    scopes_.resize(free_slots_.size());
  }

  [[nodiscard]] Sequence sequence_for(Request request) const {
    return {std::move(request), session_.manifest().context, session_.manifest().vocabulary()};
  }

  RequestId submit(Request request) {
    jobs.push_back({next_id_, sequence_for(std::move(request))});
    reseat();
    return next_id_++;
  }

  /// Frees the slots of jobs that have ended, and gives them to those that wait.
  void reseat() {
    for (const Job& job : jobs) {
      if (job.has_ended && job.slot) {
        free_slots_.push_back(*job.slot);
      }
    }
    jobs.remove_if([](const Job& job) { return job.has_ended; });
    for (Job& job : jobs) {
      if (!job.slot && !free_slots_.empty()) {
        seat(job);
      }
    }
  }

  std::vector<Event> step() {
    events_.clear();
    bool has_prefilled = false;
    std::vector<Job*> replies;
    int64_t rows = 0;
    for (Job& job : jobs) {
      if (job.sequence.stop_reason() != StopReason::kRunning) {
        report(job, {});
      }
      if (!job.slot || job.has_ended ||
          (needs_prefill(job) && std::exchange(has_prefilled, true))) {
        continue;
      }
      const size_t earlier_events = events_.size();
      guard({&job}, [&] { run_prompt(job); });
      // A first token goes out before the next is computed.
      if (events_.size() == earlier_events && !needs_prefill(job) &&
          rows + pending(job) <= session_.step_rows()) {
        rows += pending(job);
        replies.push_back(&job);
      }
    }
    if (!replies.empty()) {
      guard(replies, [&] { decode(replies); });
    }
    reseat();
    return std::move(events_);
  }

  /// In the order of their arrival.
  std::list<Job> jobs;

 private:
  /// How many of the job's tokens a slot holds. The last is left out, as it must run for its
  /// logits.
  [[nodiscard]] int64_t shared_tokens(const Job& job, int64_t slot) const {
    if (scopes_[slot] != job.sequence.request().cache_scope || job.sequence.has_tokens_to_score()) {
      return 0;
    }
    std::span<const int32_t> held = memory_.tokens(slot);
    if (job.sequence.request().is_repeatable) {
      held = held.first(memory_.as_from_a_prompt(slot));
    }
    const std::span<const int32_t> wanted = job.sequence.tokens();
    return std::ranges::mismatch(held, wanted.first(wanted.size() - 1)).in1 - held.begin();
  }

  [[nodiscard]] int64_t reusable(const Job& job, int64_t slot) const {
    return memory_.keepable(slot, shared_tokens(job, slot));
  }

  /// The tokens that a seated job has yet to run.
  [[nodiscard]] int64_t pending(const Job& job) const {
    const int64_t done =
        job.has_started ? std::ssize(memory_.tokens(job.slot.value())) : job.cached_tokens;
    return std::ssize(job.sequence.tokens()) - done;
  }

  /// A prompt's last token runs with the replies, unless it would be rounded otherwise there.
  [[nodiscard]] bool needs_prefill(const Job& job) const {
    const bool is_in_prompt = job.sequence.tokens().size() == job.sequence.request().prompt.size();
    return is_in_prompt && (pending(job) > 1 || session_.manifest().has_prompt_core);
  }

  void seat(Job& job) {
    auto slot = std::ranges::max_element(free_slots_, {},
                                         [&](int64_t free) { return reusable(job, free); });
    if (static_cast<double>(reusable(job, *slot)) <
        kWorthwhileMatch * static_cast<double>(job.sequence.tokens().size())) {
      slot = free_slots_.begin();
    }
    job.slot = *slot;
    job.cached_tokens = reusable(job, *slot);
    free_slots_.erase(slot);
  }

  /// Looks for a shared prefix only now, when earlier requests of the same burst have filled their
  /// slots.
  void start(Job& job) {
    const int64_t own = job.slot.value();
    int64_t source = own;
    int64_t most_shared = 0;
    for (int64_t slot = 0; slot < memory_.slots(); ++slot) {
      source = reusable(job, slot) > reusable(job, source) ? slot : source;
      most_shared = std::max(most_shared, shared_tokens(job, slot));
    }
    job.cached_tokens = memory_.copy(source, own, shared_tokens(job, source));
    job.has_started = true;
    const Request& request = job.sequence.request();
    scopes_[own] = request.cache_scope;
    // Where two requests part, a third is likely to part too.
    if (most_shared > job.cached_tokens) {
      memory_.mark(own, most_shared);
    }
    memory_.mark(
        own, std::min(request.stable_tokens.value_or(INT64_MAX), std::ssize(request.prompt) - 1));
  }

  void run_prompt(Job& job) {
    if (!job.has_started) {
      start(job);
    }
    if (const int64_t count = pending(job); needs_prefill(job)) {
      const Session::Prefilled batch =
          session_.prefill(job.slot.value(), job.sequence.tokens().last(count));
      score(job, batch);
      if (batch.count == count && !job.has_ended) {
        report(job, job.sequence.pick(elements<float>(batch.logits)));
      }
    }
  }

  void score(Job& job, const Session::Prefilled& batch) {
    for (int64_t done = 0; done < batch.count && job.sequence.has_tokens_to_score();) {
      const Tensor logits = session_.logits(batch, done);
      const int64_t vocabulary = logits.size(1);
      for (int64_t row = 0; row < logits.size(0) && job.sequence.has_tokens_to_score(); ++row) {
        report(job,
               job.sequence.score(elements<float>(logits).subspan(row * vocabulary, vocabulary)));
      }
      done += logits.size(0);
    }
  }

  void decode(const std::vector<Job*>& replies) {
    std::vector<OpenReply> open;
    open.reserve(replies.size());
    for (const Job* job : replies) {
      open.push_back({job->slot.value(), &job->sequence, pending(*job), job->hidden});
    }
    const std::vector<Draft> drafts = speculator_.plan(open);

    const Stopwatch watch;
    std::vector<Session::Row> rows;
    for (size_t i = 0; i < open.size(); ++i) {
      for (const int32_t token : open[i].sequence->tokens().last(open[i].pending)) {
        rows.push_back({open[i].slot, token});
      }
      for (const Guess& guess : std::span(drafts[i].guesses).first(drafts[i].length)) {
        rows.push_back({open[i].slot, guess.token});
      }
      if (drafts[i].length > 0) {
        memory_.prepare_undo(open[i].slot);
      }
    }
    const Session::Decoded step = session_.decode(rows);
    speculator_.note_step(rows.size(), watch.seconds());

    int64_t row = 0;
    for (size_t i = 0; i < open.size(); ++i) {
      row += open[i].pending;
      guard({replies[i]}, [&] { pick_along(*replies[i], drafts[i], step, row - 1); });
      row += static_cast<int64_t>(drafts[i].length);
    }
  }

  /// Picks a token from each row, for as long as the draft has guessed the one before. The slot
  /// then forgets the wrong guesses.
  void pick_along(Job& job, const Draft& draft, const Session::Decoded& step, int64_t row) {
    const int64_t vocabulary = step.logits.size(1);
    const size_t known = job.sequence.tokens().size();
    job.drafted_tokens += static_cast<int64_t>(draft.length);
    size_t accepted = 0;
    for (;; ++row, ++accepted) {
      const Event event =
          job.sequence.pick(elements<float>(step.logits).subspan(row * vocabulary, vocabulary));
      const bool is_guessed =
          accepted < draft.length && event.token == draft.guesses[accepted].token;
      job.accepted_tokens += is_guessed ? 1 : 0;
      report(job, event);
      if (!is_guessed || job.has_ended) {
        break;
      }
    }
    speculator_.note_outcome(draft, job.sequence.tokens().subspan(known));
    if (job.has_ended) {
      return;
    }
    if (step.hidden) {
      job.hidden = slice(*step.hidden, 0, row, row + 1);
    }
    if (accepted < draft.length) {
      memory_.keep_prefix(job.slot.value(), static_cast<int64_t>(known + accepted));
    }
  }

  void report(Job& job, Event event) {
    event.request = job.id;
    event.stop_reason = event.error ? StopReason::kError : job.sequence.stop_reason();
    event.cached_tokens = job.cached_tokens;
    event.drafted_tokens = job.drafted_tokens;
    event.accepted_tokens = job.accepted_tokens;
    job.has_ended = event.stop_reason != StopReason::kRunning;
    events_.push_back(std::move(event));
  }

  /// An error ends these jobs, and the others go on.
  template <class Work>
  void guard(const std::vector<Job*>& affected, const Work& work) {
    try {
      work();
    } catch (const std::exception&) {
      for (Job* job : affected) {
        report(*job, {.error = std::current_exception()});
      }
    }
  }

  Session& session_;
  SequenceMemory& memory_;
  Speculator speculator_;
  /// The one that has been free for longest comes first.
  std::vector<int64_t> free_slots_;
  /// Of the request that last used each slot.
  std::vector<std::string> scopes_;
  std::vector<Event> events_;
  RequestId next_id_ = 0;
};

Scheduler::Scheduler(Session& session, const Speculation& speculation)
    : rounds_(std::make_unique<Rounds>(session, speculation)) {}

Scheduler::~Scheduler() = default;

void Scheduler::check(const Request& request) const {
  std::ignore = rounds_->sequence_for(request);
}

RequestId Scheduler::submit(Request request) {
  return rounds_->submit(std::move(request));
}

void Scheduler::cancel(RequestId request) {
  if (const auto job = std::ranges::find(rounds_->jobs, request, &Rounds::Job::id);
      job != rounds_->jobs.end()) {
    job->has_ended = true;
    rounds_->reseat();
  }
}

std::vector<Event> Scheduler::step() {
  return rounds_->step();
}

bool Scheduler::is_idle() const {
  return rounds_->jobs.empty();
}

int64_t Scheduler::busy_slots() const {
  return std::ranges::count_if(rounds_->jobs,
                               [](const Rounds::Job& job) { return job.slot.has_value(); });
}

int64_t Scheduler::cached_tokens(RequestId request) const {
  const auto job = std::ranges::find(rounds_->jobs, request, &Rounds::Job::id);
  return job == rounds_->jobs.end() ? 0 : job->cached_tokens;
}

}  // namespace packlane
