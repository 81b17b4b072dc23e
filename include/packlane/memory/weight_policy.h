#pragma once

#include <functional>
#include <optional>
#include <string>

#include "packlane/memory/profile.h"
#include "packlane/tensor/tensor_spec.h"

namespace packlane {

/// What a target's kernels can do, as far as the resolvers need to know.
struct KernelCapabilities {
  /// Whether the target can compute on a weight as it is stored. If empty, it can on all.
  std::function<bool(const TensorSpec&)> takes = nullptr;
  /// The order in which its kernels read rank-2 block-quantized weights.
  std::optional<BlockOrder> feed_order = std::nullopt;
  bool shares_host_memory = true;
  /// Only for the reasons that decisions give.
  std::string target = {};

  /// The target, as the subject of a sentence.
  [[nodiscard]] std::string target_text() const {
    return target.empty() ? "the target" : "target " + target;
  }
};

struct WeightPolicy {
  Profile profile = {};
  KernelCapabilities capabilities = {};
  /// Takes the place of the feed order, and of one that the weight states.
  std::optional<BlockOrder> forced_order = std::nullopt;
};

}  // namespace packlane
