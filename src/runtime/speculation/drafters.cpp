#include "runtime/speculation/drafters.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/text.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

/// How many of the ascending thresholds a value reaches.
template <class Number>
size_t level_of(Number value, const std::array<Number, kConfidenceLevels - 1>& thresholds) {
  return std::ranges::upper_bound(thresholds, value) - thresholds.begin();
}

/// Copies from the latest place where the longest end of the text has stood before.
class NgramDrafter final : public Drafter {
 public:
  void begin(const OpenReply& reply) override {
    text_ = reply.sequence->tokens();
    matched_ = 0;
    for (size_t end = text_.size() - 1; end > matched_ && matched_ < kLengths.back(); --end) {
      size_t length = 0;
      while (length < std::min(end, kLengths.back()) &&
             text_[end - 1 - length] == text_[text_.size() - 1 - length]) {
        ++length;
      }
      if (length > matched_) {
        matched_ = length;
        start_ = end;
      }
    }
    place_ = start_;
  }

  std::optional<Guess> next() override {
    if (matched_ == 0) {
      return std::nullopt;
    }
    // A copy that reaches the end of the text goes on with its own beginning.
    place_ = place_ == text_.size() ? start_ : place_;
    return Guess{text_[place_++], level_of(matched_++, kLengths)};
  }

  [[nodiscard]] bool runs_a_model() const override { return false; }

 private:
  static constexpr std::array<size_t, kConfidenceLevels - 1> kLengths = {2, 3, 4, 6, 9, 14, 24};

  std::span<const int32_t> text_;
  size_t matched_ = 0;
  size_t start_ = 0;
  size_t place_ = 0;
};

/// Picks from another model's logits with a copy of the reply's sampler. The same random numbers
/// make the two agree more often than the likeliest token would.
class LogitsDrafter : public Drafter {
 public:
  [[nodiscard]] bool runs_a_model() const final { return true; }

 protected:
  void start_picking(const OpenReply& reply) {
    sampler_ = reply.sequence->sampler();
    tokens_.assign(reply.sequence->tokens().begin(), reply.sequence->tokens().end());
  }

  /// Only ids below `shared` are picked.
  Guess pick(const Tensor& result, size_t shared) {
    constexpr float kNever = -std::numeric_limits<float>::infinity();
    constexpr std::array<float, kConfidenceLevels - 1> kLeads = {-1, 0, 0.5F, 1, 2, 3, 5};
    const std::span<const float> given = elements<float>(result).first(shared);
    logits_.assign(given.begin(), given.end());
    logits_.resize(sampler_->vocabulary(), kNever);
    const int32_t token = sampler_->sample(logits_, tokens_);
    tokens_.push_back(token);
    const float own = std::exchange(logits_[token], kNever);
    return {token, level_of(own - std::ranges::max(logits_), kLeads)};
  }

  /// The reply's, and then the guesses.
  [[nodiscard]] std::span<const int32_t> tokens() const { return tokens_; }

 private:
  std::optional<Sampler> sampler_;
  std::vector<int32_t> tokens_;
  std::vector<float> logits_;
};

class ModelDrafter final : public LogitsDrafter {
 public:
  ModelDrafter(Session& draft, const Manifest& target)
      : draft_(draft), shared_(std::min(draft.manifest().vocabulary(), target.vocabulary())) {
    if (draft.memory().slots() < target.slots()) {
      fail("the draft model has ", draft.memory().slots(), " slots, and the model has ",
           target.slots());
    }
  }

  void begin(const OpenReply& reply) override {
    start_picking(reply);
    slot_ = reply.slot;
    can_run_ =
        std::ssize(tokens()) <= draft_.manifest().context && std::ranges::max(tokens()) < shared_;
    if (!can_run_) {
      return;
    }
    SequenceMemory& memory = draft_.memory();
    const std::span<const int32_t> known = tokens().first(tokens().size() - 1);
    const std::span<const int32_t> held = memory.tokens(slot_);
    const int64_t kept =
        memory.keep_prefix(slot_, std::ranges::mismatch(held, known).in1 - held.begin());
    if (kept < std::ssize(known)) {
      draft_.append(slot_, known.subspan(kept));
    }
    memory.prepare_undo(slot_);
  }

  std::optional<Guess> next() override {
    if (!can_run_ || std::ssize(tokens()) > draft_.manifest().context) {
      return std::nullopt;
    }
    return pick(draft_.append(slot_, tokens().last(1)), shared_);
  }

 private:
  Session& draft_;
  /// Models of one family may pad their vocabularies differently.
  int64_t shared_;
  int64_t slot_ = 0;
  bool can_run_ = false;
};

class HeadDrafter final : public LogitsDrafter {
 public:
  explicit HeadDrafter(Session& session) : session_(session) {}

  void begin(const OpenReply& reply) override {
    start_picking(reply);
    slot_ = reply.slot;
    hidden_ = reply.hidden;
  }

  std::optional<Guess> next() override {
    if (!hidden_) {
      return std::nullopt;
    }
    const Session::Decoded result =
        session_.draft({slot_, tokens().back()}, std::ssize(tokens()) - 1, *hidden_);
    hidden_ = result.hidden;
    return pick(result.logits, result.logits.size(1));
  }

 private:
  Session& session_;
  int64_t slot_ = 0;
  std::optional<Tensor> hidden_;
};

}  // namespace

std::unique_ptr<Drafter> make_drafter(Session& session, const Speculation& speculation) {
  using Source = Speculation::Source;
  const bool has_room = session.step_rows() > session.memory().slots();
  if (speculation.source == Source::kNone || (speculation.source == Source::kNgrams && !has_room)) {
    return nullptr;
  }
  if (!has_room) {
    fail("speculation needs a bundle that is compiled wholly for the tuned CPU kernels");
  }
  if (speculation.source == Source::kNgrams) {
    return std::make_unique<NgramDrafter>();
  }
  if (speculation.source == Source::kPredictionHead) {
    if (!session.has_prediction_head()) {
      fail("the bundle was compiled without its prediction head");
    }
    return std::make_unique<HeadDrafter>(session);
  }
  if (speculation.draft_model == nullptr) {
    fail("no draft model is given");
  }
  return std::make_unique<ModelDrafter>(*speculation.draft_model, session.manifest());
}

}  // namespace packlane
