#include "runtime/prediction.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"

namespace packlane {

Prediction::Prediction(std::span<const float> logits)
    : logits_(logits), top_(std::ranges::max_element(logits) - logits.begin()) {
  double total = 0;
  for (const float logit : logits) {
    total += std::exp(logit - logits[top_]);
  }
  log_total_ = logits[top_] + std::log(total);
  if (!std::isfinite(log_total_)) {
    fail("the model's logits are not finite");
  }
}

double Prediction::divergence_to(const Prediction& other) const {
  double total = 0;
  for (size_t token = 0; token < logits_.size(); ++token) {
    if (const float probability = std::exp(static_cast<float>(logprob(token))); probability > 0) {
      total += probability * (logprob(token) - other.logprob(token));
    }
  }
  return total;
}

std::vector<int32_t> Prediction::likeliest(size_t count) const {
  std::vector<int32_t> tokens(logits_.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto end = tokens.begin() + static_cast<std::ptrdiff_t>(std::min(count, tokens.size()));
  std::partial_sort(tokens.begin(), end, tokens.end(),
                    [this](int32_t a, int32_t b) { return logits_[a] > logits_[b]; });
  return {tokens.begin(), end};
}

}  // namespace packlane
