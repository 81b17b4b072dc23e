#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "packlane/base/metadata.h"
#include "packlane/tensor/tensor.h"

namespace packlane {

/// A model file, whatever its container. It need not outlive what is loaded from it.
struct ModelSource {
  std::string path;
  const Metadata* metadata = nullptr;
  std::vector<std::string> tensor_names;
  /// Called once for each tensor. Loading looks only at the spec of what it gives.
  std::function<Tensor(const std::string&)> weight;
  /// The context that the user asked for, if any. A model that cannot have one so long is refused.
  std::optional<int64_t> context;
  /// Whether the head for multi-token prediction is loaded. A model without one is then refused.
  bool loads_prediction_head = false;
  /// Is told of keys that are ignored although unknown, and of tensors that are skipped.
  std::function<void(std::string)> note = [](const std::string&) {};
};

}  // namespace packlane
