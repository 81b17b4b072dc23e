// What the options mean for any graph, whether a model file or a user has traced it.
#pragma once

#include "packlane/memory/weight_policy.h"
#include "packlane/pipeline/compile.h"

namespace packlane {

Target chosen_target(const CompileOptions& options);
WeightPolicy policy_for(const Target& target, const CompileOptions& options);

/// Runs the target's passes. Under a strict profile, it throws if a weight would be decoded.
ResolvedComputeGraph resolve_graph(Graph graph, const Target& target,
                                   const CompileOptions& options);

Manifest::StoredTensor stored_tensor(const TensorSpec& spec);

/// Adds to the manifest what the module says of itself.
CompiledModel compiled_model(StableHloModule module, const Target& target, Manifest manifest);

}  // namespace packlane
