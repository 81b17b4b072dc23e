#pragma once

#include <cstdint>
#include <span>

namespace packlane {

/// The mean of a series, and how far that may be off.
class RunningMean {
 public:
  void add(double value);

  [[nodiscard]] int64_t count() const { return count_; }
  [[nodiscard]] double mean() const { return mean_; }
  /// 0 for fewer than two values.
  [[nodiscard]] double standard_error() const;

 private:
  int64_t count_ = 0;
  double mean_ = 0;
  double squared_deviations_ = 0;
};

/// How well a model predicts a text, and how far it strays from a base model. All is in nats.
struct TextScore {
  /// Takes the logits that predict `token`. `base_logits` may be empty.
  void add(int32_t token, std::span<const float> logits, std::span<const float> base_logits);

  /// The negative log-likelihood of a token. Perplexity is e to its mean.
  RunningMean loss;
  RunningMean base_loss;
  /// KL(base || model)
  RunningMean divergence;
  /// 1 where both have the same likeliest token, otherwise 0.
  RunningMean same_top;
};

}  // namespace packlane
