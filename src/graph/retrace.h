// Rewrites a graph with tensor ops, by tracing it again.
#pragma once

#include <functional>

#include "packlane/graph/graph.h"

namespace packlane {

/// It gets each op with its operands in the new trace, where a weight still has its values. It
/// gives other results, or nothing to keep the op.
using Rewrite = std::function<std::optional<Tensors>(const Node& node, const Tensors& operands)>;

/// The new graph has a node for each use of a weight, and no back ends assigned.
Graph retrace(const Graph& graph, const Rewrite& rewrite);

/// The values of a node that is a weight, with its spec.
Tensor weight_of(const Node& node);

}  // namespace packlane
