#include "runtime/perplexity.h"

#include <cmath>

#include "base/text.h"
#include "runtime/prediction.h"

namespace packlane {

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
  loss.add(-model.logprob(token));
  if (base_logits.empty()) {
    return;
  }
  if (base_logits.size() != logits.size()) {
    fail("the base has ", base_logits.size(), " logits, not ", logits.size());
  }
  const Prediction base(base_logits);
  base_loss.add(-base.logprob(token));
  divergence.add(base.divergence_to(model));
  same_top.add(base.top() == model.top() ? 1 : 0);
}

}  // namespace packlane
