#include "generate/perplexity.h"

#include <algorithm>
#include <cmath>

#include "base/text.h"

namespace packlane {
namespace {

/// The softmax of a row of logits.
class Prediction {
 public:
  explicit Prediction(std::span<const float> logits)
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

  [[nodiscard]] size_t top() const { return top_; }
  [[nodiscard]] double log_chance(size_t token) const { return logits_[token] - log_total_; }

  [[nodiscard]] double divergence_to(const Prediction& other) const {
    double total = 0;
    for (size_t token = 0; token < logits_.size(); ++token) {
      if (const float chance = std::exp(static_cast<float>(log_chance(token))); chance > 0) {
        total += chance * (log_chance(token) - other.log_chance(token));
      }
    }
    return total;
  }

 private:
  std::span<const float> logits_;
  size_t top_;
  double log_total_ = 0;
};

}  // namespace

void RunningMean::add(double value) {
  const double deviation = value - mean_;
  mean_ += deviation / static_cast<double>(++count_);
  squared_deviations_ += deviation * (value - mean_);
}

double RunningMean::standard_error() const {
  const auto count = static_cast<double>(count_);
  return count_ < 2 ? 0 : std::sqrt(squared_deviations_ / (count * (count - 1)));
}

void TextScore::add(int32_t token, std::span<const float> logits,
                    std::span<const float> base_logits) {
  if (token < 0 || token >= std::ssize(logits)) {
    fail("token ", token, " is outside the vocabulary of ", logits.size());
  }
  const Prediction model(logits);
  loss.add(-model.log_chance(token));
  if (base_logits.empty()) {
    return;
  }
  if (base_logits.size() != logits.size()) {
    fail("the base has ", base_logits.size(), " logits, not ", logits.size());
  }
  const Prediction base(base_logits);
  base_loss.add(-base.log_chance(token));
  divergence.add(base.divergence_to(model));
  same_top.add(base.top() == model.top() ? 1 : 0);
}

}  // namespace packlane
