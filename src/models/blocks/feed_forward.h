#pragma once

#include "models/keys.h"
#include "models/pass.h"
#include "ops/nn/activation_kind.h"

namespace packlane::models {

/// `ffn_gate`, `ffn_up` and `ffn_down`, each followed by `suffix`.
struct FeedForwardSettings {
  enum class Gate : uint8_t {
    /// down(activation(up(x)))
    kNone,
    /// down(activation(gate(x)) * up(x))
    kSeparate,
    /// The same, with the gate in the first half of the rows of `ffn_up`.
    kInUp,
  };

  int64_t inner_width = 0;
  Activation activation = Activation::kSilu;
  Gate gate = Gate::kSeparate;
  std::string suffix = {};

  Block operator()(Loader& loader, const std::string& prefix) const;
};

/// The activation that a key names as transformers does.
Activation read_activation(Keys& keys, std::string_view name, Activation fallback);

}  // namespace packlane::models
