// What a module states about its functions and kernels.
#pragma once

#include <string>
#include <vector>

#include "packlane/tensor/op.h"

namespace packlane {

struct EntryPoint {
  std::string name;
  TensorSpecs inputs = {};
  /// The keys of the weights that follow the inputs, under WeightPlacement::kArguments.
  std::vector<std::string> weight_arguments = {};
  TensorSpecs outputs = {};
  /// For a target without globals: the states that follow the weights. Their new values follow the
  /// outputs.
  std::vector<std::string> state_arguments = {};
};

/// What one call of a tuned product does.
struct KernelWork {
  /// "gated_linear Q4_K [8192, 2048] Q4_K [8192, 2048]"
  std::string description;
  int64_t weight_bytes = 0;
  int64_t weight_elements = 0;
};

}  // namespace packlane
