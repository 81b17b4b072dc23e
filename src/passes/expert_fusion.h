#pragma once

#include "packlane/graph/graph.h"

namespace packlane {

/// Folds the routing, a norm and a residual into each `experts` op.
void fuse_experts(Graph& graph);

}  // namespace packlane
