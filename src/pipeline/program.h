#pragma once

#include <set>

#include "models/model.h"
#include "packlane/trace/trace.h"
#include "pipeline/resolution.h"

namespace packlane {

/// A model with every option settled.
class ModelProgram {
 public:
  enum class Weights : uint8_t {
    kResolved,
    /// None is read, so one that would be widened keeps its encoding.
    kUnread,
  };

  ModelProgram(const GgufFile& file, const CompileOptions& options,
               Weights weights = Weights::kResolved);

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const WeightPolicy& policy() const { return policy_; }
  [[nodiscard]] const Model& model() const { return model_; }
  /// With the target, the kernels and the context that were chosen.
  [[nodiscard]] const CompileOptions& options() const { return options_; }
  [[nodiscard]] int64_t context() const { return context_; }
  [[nodiscard]] int64_t slots() const { return options_.slots; }
  /// What loading ignored or skipped, one line for each.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  /// The file's tensors, without those that were skipped.
  [[nodiscard]] const std::set<std::string>& weight_names() const { return weight_names_; }
  /// The rows of a prefill.
  [[nodiscard]] int64_t batch_tokens() const;
  [[nodiscard]] const std::vector<StateSpec>& states() const { return states_; }
  /// The states if the context had another length.
  [[nodiscard]] std::vector<StateSpec> states_for(int64_t context) const;
  /// What is known of the bundle before its module is written.
  [[nodiscard]] Manifest manifest() const;

  /// Under a strict profile, it throws if a weight would be decoded.
  [[nodiscard]] ResolvedComputeGraph resolve(Graph graph) const;

 private:
  CompileOptions options_;
  Target target_;
  WeightPolicy policy_;
  std::string path_;
  std::optional<double> end_of_text_;
  Model model_;
  std::vector<StateSpec> states_;
  std::vector<std::string> notes_;
  std::set<std::string> weight_names_;
  int64_t context_ = 0;
};

}  // namespace packlane
