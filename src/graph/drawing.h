#pragma once

#include <string>
#include <string_view>

#include "packlane/graph/graph.h"

namespace packlane {

/// An SVG picture of the ops from the first to the last that reads a tensor whose identity starts
/// with `prefix`. Each edge is labelled with how its value is stored.
std::string draw_graph(const Graph& graph, std::string_view prefix);

}  // namespace packlane
