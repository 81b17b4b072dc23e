#pragma once

#include "packlane/graph/graph.h"

namespace packlane {

/// Follows padded rows through the ops that work row by row, and hands the span to those whose
/// kernels can skip the padding.
void pass_spans_on(Graph& graph);

}  // namespace packlane
