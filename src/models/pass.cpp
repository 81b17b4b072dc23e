#include "models/pass.h"

#include <algorithm>

namespace packlane::models {

std::string Loader::declare(StateRequest state) {
  if (!keeps_sequences) {
    state.window = 0;
    const auto is_alike = [&state](const StateRequest& other) {
      return other.content == state.content && other.shape == state.shape;
    };
    if (const auto shared = std::ranges::find_if(states, is_alike); shared != states.end()) {
      return shared->name;
    }
  }
  return states.emplace_back(std::move(state)).name;
}

}  // namespace packlane::models
