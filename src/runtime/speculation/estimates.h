// What speculation learns while it runs: the cost of a step, and how often a guess is right.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "runtime/speculation/drafters.h"

namespace packlane {

/// A step's time is that of one row, times a line in its rows, times a factor for that many rows.
/// A measurement corrects all three, so it also tells about sizes that have not been tried.
class StepCosts {
 public:
  explicit StepCosts(size_t most_rows) : factors_(most_rows + 1, 1.0) {}

  /// In steps of one row.
  [[nodiscard]] double of(size_t rows) const { return line(rows) * factors_[rows]; }
  [[nodiscard]] double of_one_more_row() const { return slope_; }
  /// Until then steps should have no drafts, or the time of one row would remain a guess.
  [[nodiscard]] bool is_calibrated() const { return measured_ >= kWarmUpSteps; }
  /// 0 until a step has been measured.
  [[nodiscard]] double in_steps(double seconds) const {
    return measured_ > 0 ? seconds / one_row_seconds_ : 0;
  }

  void note(size_t rows, double seconds) {
    // The first calls also pay for page faults.
    if (const double unit = std::max(seconds, 1e-9) / of(rows); ++measured_ <= kWarmUpSteps) {
      one_row_seconds_ = measured_ == 1 ? unit : std::min(unit, one_row_seconds_);
      return;
    }
    // The limit keeps a step that was interrupted from counting for much.
    const double excess = std::clamp(in_steps(seconds) / of(rows), 0.7, 1.4);
    one_row_seconds_ *= std::pow(excess, rows == 1 ? 0.3 : 0.05);
    if (rows > 1 && ++measured_drafts_ <= kSlopeSteps) {
      slope_ = std::clamp(slope_ * excess, 0.01, 2.0);
    } else if (rows > 1) {
      slope_ = std::clamp(slope_ * std::pow(excess, 0.2), 0.01, 2.0);
      factors_[rows] *= std::pow(excess, 0.3);
    }
    // A size that once seemed costly gets another chance in the end.
    for (double& factor : factors_) {
      factor += (1 - factor) * 0.002;
    }
  }

 private:
  static constexpr int64_t kWarmUpSteps = 3;
  /// The first steps of several rows teach only the line, so that no size is favoured by chance.
  static constexpr int64_t kSlopeSteps = 8;

  [[nodiscard]] double line(size_t rows) const {
    return 1 + slope_ * static_cast<double>(rows - 1);
  }

  double one_row_seconds_ = 0;
  double slope_ = 0.3;
  std::vector<double> factors_;
  int64_t measured_ = 0;
  int64_t measured_drafts_ = 0;
};

/// The chance that a guess is right if those before it are, by its confidence.
class Acceptance {
 public:
  [[nodiscard]] double of(size_t confidence) const { return chances_.at(confidence); }
  [[nodiscard]] double of_any_guess() const { return overall_; }

  void note(size_t confidence, bool is_right) {
    const double outcome = is_right ? 1 : 0;
    // The first outcomes move a chance most, and the latest always count.
    double& weight = weights_.at(confidence);
    weight = std::min(weight + 1, kMemory);
    chances_.at(confidence) += (outcome - of(confidence)) / weight;
    overall_ += (outcome - overall_) / kMemory;
  }

  /// A drafter that is not worth running tells nothing, so its estimate slowly recovers.
  void note_idle_step() { overall_ += (1 - overall_) * 0.003; }

 private:
  static constexpr double kMemory = 24;

  std::array<double, kConfidenceLevels> chances_ = {0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.88, 0.94};
  std::array<double, kConfidenceLevels> weights_ = {4, 4, 4, 4, 6, 8, 12, 16};
  double overall_ = 0.8;
};

}  // namespace packlane
