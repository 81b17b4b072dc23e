// The functions of a model's module. docs/targets.md describes their arguments and results.
#pragma once

#include "pipeline/program.h"

namespace packlane {

/// `prefill`, or for a model that generates nothing `embed`, on a batch of this many rows.
Graph trace_batch(const ModelProgram& program, int64_t rows);
Graph trace_decode(const ModelProgram& program);
/// `batch` is a graph from `trace_batch`.
Graph trace_head(const ModelProgram& program, const Graph& batch);

/// How many of a node's results are not states that it updates in place. 0 unless it is an op.
size_t fresh_results(const Node& node);

/// All of them. `finish` is applied to each as soon as it is traced, and the first one's result
/// decides the block orders of the states.
std::vector<ResolvedComputeGraph> trace_entry_points(
    const ModelProgram& program, const std::function<ResolvedComputeGraph(Graph)>& finish);

}  // namespace packlane
