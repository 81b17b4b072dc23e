// Speculative decoding: a step also runs guesses at the next tokens, and keeps those that the
// sampler would have picked anyway. It changes the speed of a reply, and never its tokens.
#pragma once

#include <cstdint>

namespace packlane {

class Session;

/// It has no effect on a module without the entry point `decode_rows`.
struct Speculation {
  /// Where the guesses come from.
  enum class Source : uint8_t {
    kNone,
    /// What followed the latest tokens where they stood before.
    kNgrams,
    kDraftModel,
    /// The model's own, which `CompileOptions::prediction_head` keeps.
    kPredictionHead,
  };

  Source source = Source::kNgrams;
  /// For kDraftModel: a smaller model with the same tokens, and at least as many slots. It must
  /// outlive the scheduler.
  Session* draft_model = nullptr;
  /// Between these two, a draft is as long as its measured cost and acceptance make worthwhile.
  int64_t min_draft = 0;
  int64_t max_draft = 15;
};

}  // namespace packlane
