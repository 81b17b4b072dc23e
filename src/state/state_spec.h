// From the states that a model's blocks ask for to the tensors that a module holds.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "packlane/state/state.h"
#include "packlane/tensor/tensor.h"

namespace packlane {

/// What a block needs to remember of one sequence, whatever the options.
struct StateRequest {
  enum class Content : uint8_t { kKeys, kValues, kLatent, kRecurrent };

  std::string name;
  Content content;
  /// [heads, head size] for keys, values and a latent cache. A recurrent state is f32 of this
  /// shape.
  Shape shape;
  /// For keys and values: how many of the latest positions a token sees, or 0 for all.
  int64_t window = 0;
};

struct StateOptions {
  int64_t context = 0;
  /// The most rows of one sequence that a call takes.
  int64_t rows = 1;
  int64_t slots = 1;
  std::string key_type = "f16";
  std::string value_type = "f16";
};

struct StateSpec : StateInfo {
  TensorSpec spec;
};

std::vector<StateSpec> allocate_states(const std::vector<StateRequest>& requests,
                                       const StateOptions& options);

/// A state's value during one call.
struct StateValue {
  Tensor tensor;
  StateKind kind;
};

using StateValues = std::map<std::string, StateValue, std::less<>>;

}  // namespace packlane
