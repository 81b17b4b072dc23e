// A program has no model file to trace again, so its bundle keeps the graphs as they were compiled.
// docs/architecture.md describes the file.
#pragma once

#include <map>

#include "packlane/hlo/emitter.h"

namespace packlane {

inline constexpr std::string_view kGraphsFile = "program.json";

/// It holds the bytes of each weight that the module's archive does not.
std::string graphs_to_json(const std::vector<ResolvedComputeGraph>& functions,
                           const StableHloModule& module);

std::vector<Graph> graphs_from_json(std::string_view contents,
                                    const std::map<std::string, SharedBytes>& archive);

}  // namespace packlane
