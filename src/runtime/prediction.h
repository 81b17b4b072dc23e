#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace packlane {

/// The softmax of a row of logits, which must outlive it.
class Prediction {
 public:
  explicit Prediction(std::span<const float> logits);

  [[nodiscard]] size_t top() const { return top_; }
  [[nodiscard]] double logprob(size_t token) const { return logits_[token] - log_total_; }
  [[nodiscard]] double divergence_to(const Prediction& other) const;
  /// The likeliest first.
  [[nodiscard]] std::vector<int32_t> likeliest(size_t count) const;

 private:
  std::span<const float> logits_;
  size_t top_;
  double log_total_ = 0;
};

}  // namespace packlane
