// The description of a stored tensor that the module and the archive both carry.
#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "packlane/tensor/tensor_spec.h"

namespace packlane {

using LayoutFact = std::variant<int64_t, std::string, std::vector<int64_t>>;
using LayoutFacts = std::vector<std::pair<std::string, LayoutFact>>;

/// kind, block_elems, block_bytes, bits and, if it was decided, block_order.
LayoutFacts encoding_facts(const TensorSpec& spec);
/// Those, and what else it takes to find each value. docs/contract.md defines the keys.
LayoutFacts layout_facts(const TensorSpec& spec);
/// The reasons that resolvers have left on the spec.
LayoutFacts decision_facts(const TensorSpec& spec);

std::string to_json(const LayoutFacts& facts);

}  // namespace packlane
