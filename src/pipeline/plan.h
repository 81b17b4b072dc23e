#pragma once

#include "memory/memory_plan.h"
#include "packlane/pipeline/compile.h"

namespace packlane {

/// The named nodes of one kind, each once.
TensorSpecs named_specs(const std::vector<ResolvedComputeGraph>& functions, NodeKind kind);

/// Reads only the file's header. The caller adds what its own runtime needs.
MemoryPlan plan_memory(const GgufFile& file, const CompileOptions& options);
/// For a traced or imported program.
MemoryPlan plan_memory(const std::vector<ResolvedComputeGraph>& functions);

}  // namespace packlane
