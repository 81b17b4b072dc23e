#pragma once

#include "packlane/graph/graph.h"

namespace packlane {

/// Joins `cache_write` and `attend`, and folds into them the rotary embedding and the head norms.
void fuse_attention(Graph& graph);

}  // namespace packlane
