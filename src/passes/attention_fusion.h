#pragma once

#include "packlane/graph/graph.h"

namespace packlane {

/// Folds the rotary embedding of queries and keys into attention, and then their head norms.
void fuse_attention(Graph& graph);

}  // namespace packlane
