#pragma once

#include "packlane/graph/graph.h"

namespace packlane {

/// Folds a norm and a residual into each `experts` op, and hands it its router's span. So it runs
/// after the products have been fused.
void fuse_experts(Graph& graph);

}  // namespace packlane
