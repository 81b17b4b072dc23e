#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "packlane/tensor/tensor_spec.h"

namespace packlane {

/// What running a model takes.
struct MemoryPlan {
  /// In their resolved forms.
  std::vector<TensorSpec> weights;
  /// 0 for a program that is no language model.
  int64_t context = 0;
  /// The size of the KV cache for a context of any length.
  std::function<int64_t(int64_t context)> cache_bytes;
  int64_t scratch_bytes = 0;
  /// What the program that runs the module needs for itself.
  int64_t runtime_bytes = 0;

  [[nodiscard]] int64_t weight_bytes() const;
  [[nodiscard]] int64_t total_bytes() const;
  /// If the total is over the budget: by how much, and what would fit.
  [[nodiscard]] std::optional<std::string> shortfall(int64_t budget) const;
};

}  // namespace packlane
