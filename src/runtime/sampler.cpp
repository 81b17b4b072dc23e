#include "runtime/sampler.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "runtime/portable_exp.h"

namespace packlane {
namespace {

void require_between(std::string_view name, double value, double low, double high) {
  if (std::isnan(value) || value < low || value > high) {
    fail(name, " must be from ", low, " to ", high, ", not ", value);
  }
}

void check_sampling_options(const SamplingOptions& options) {
  require_between("the temperature", options.temperature, 0, 1000);
  require_between("top-p", options.top_p, 0, 1);
  require_between("min-p", options.min_p, 0, 1);
  require_between("the repeat penalty", options.repeat_penalty, 0.001, 1000);
  if (options.top_k < 0) {
    fail("top-k must be 0 or more, not ", options.top_k);
  }
  if (options.repeat_last_n < -1) {
    fail("repeat-last-n must be -1 or more, not ", options.repeat_last_n);
  }
}

}  // namespace

Sampler::Sampler(const SamplingOptions& options, int64_t vocabulary)
    : options_(options), random_(options.seed) {
  check_sampling_options(options);
  if (vocabulary < 1 || vocabulary > INT32_MAX) {
    fail("cannot sample from a vocabulary of ", vocabulary);
  }
  candidates_.resize(vocabulary);
}

int32_t Sampler::sample(std::span<const float> logits, std::span<const int32_t> history) {
  const Candidate best = load(logits, history);
  if (options_.temperature == 0) {
    return best.token;
  }
  return draw(keep_top_p_and_min_p(keep_top_k(), best.logit), best);
}

Sampler::Candidate Sampler::load(std::span<const float> logits, std::span<const int32_t> history) {
  if (logits.size() != candidates_.size()) {
    fail("got ", logits.size(), " logits for a vocabulary of ", candidates_.size());
  }
  for (int32_t token = 0; token < std::ssize(logits); ++token) {
    if (std::isnan(logits[token])) {
      fail("the logit of token ", token, " is NaN; the model's weights may be damaged");
    }
    candidates_[token] = {logits[token], token};
  }

  if (options_.repeat_last_n >= 0 && options_.repeat_last_n < std::ssize(history)) {
    history = history.last(options_.repeat_last_n);
  }
  const auto penalty = static_cast<float>(options_.repeat_penalty);
  for (const int32_t token : history) {
    if (token < 0 || token >= std::ssize(logits)) {
      fail("token id ", token, " is outside the vocabulary of ", logits.size());
    }
    // Starting from the original logit penalises a token once, however often it came.
    const float logit = logits[token];
    candidates_[token].logit = logit > 0 ? logit / penalty : logit * penalty;
  }

  const Candidate best = std::ranges::max(
      candidates_, [](const Candidate& a, const Candidate& b) { return a.logit < b.logit; });
  if (std::isinf(best.logit)) {
    fail("the largest logit is infinite; the model's weights may be damaged");
  }
  return best;
}

Sampler::Candidates Sampler::keep_top_k() {
  const Candidates all = candidates_;
  if (options_.top_k == 0 || options_.top_k >= std::ssize(all)) {
    return all;
  }
  std::partial_sort(all.begin(), all.begin() + options_.top_k, all.end(),
                    [](const Candidate& a, const Candidate& b) { return a.beats(b); });
  return all.first(options_.top_k);
}

// Both keep the likeliest few, so min-p can go first and leave top-p little to order, provided that
// top-p measures against the total from before.
Sampler::Candidates Sampler::keep_top_p_and_min_p(Candidates candidates, double peak) const {
  double total = 0;
  size_t kept = 0;
  for (const Candidate candidate : candidates) {
    const double weight = portable_exp(candidate.logit - peak);
    total += weight;
    if (weight >= options_.min_p) {
      candidates[kept++] = candidate;
    }
  }
  candidates = candidates.first(kept);
  if (options_.top_p == 1) {
    return candidates;
  }

  // Each pop moves the likeliest that is left to just past the heap's end.
  const auto loses = [](const Candidate& a, const Candidate& b) { return b.beats(a); };
  auto heap_end = candidates.end();
  std::make_heap(candidates.begin(), heap_end, loses);
  double taken = 0;
  while (heap_end != candidates.begin()) {
    std::pop_heap(candidates.begin(), heap_end--, loses);
    taken += portable_exp(heap_end->logit - peak);
    if (taken >= options_.top_p * total) {
      break;
    }
  }
  return {heap_end, candidates.end()};
}

int32_t Sampler::draw(Candidates candidates, const Candidate& best) {
  const auto weight = [&](const Candidate& candidate) {
    return portable_exp((static_cast<double>(candidate.logit) - best.logit) / options_.temperature);
  };
  double total = 0;
  for (const Candidate& candidate : candidates) {
    total += weight(candidate);
  }
  const double uniform = static_cast<double>(random_() >> 11) * 0x1p-53;
  double reached = 0;
  for (const Candidate& candidate : candidates) {
    reached += weight(candidate);
    if (reached > uniform * total) {
      return candidate.token;
    }
  }
  return best.token;
}

}  // namespace packlane
