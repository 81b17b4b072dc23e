#pragma once

#include "packlane/graph/graph.h"

namespace packlane {

/// One of the library's ops that the graph of a program can hold, or null.
const Op* find_program_op(std::string_view name);

/// The same graph, in which every other op that has a decomposition is replaced by that.
Graph with_program_ops(Graph graph);

}  // namespace packlane
