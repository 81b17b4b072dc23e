#pragma once

#include <vector>

#include "pipeline/program.h"

namespace packlane {

/// f32 [tokens, vocabulary], from running the model's graphs after the passes op by op. That is
/// what the portable lowering computes, without the wait for IREE's compiler.
Tensor eager_logits(const GgufFile& file, const CompileOptions& options,
                    const std::vector<int32_t>& tokens);

/// The first result of `prefill`, or of `embed`, from the graph as it was traced. The tokens
/// must fit one batch.
Tensor eager_result(const ModelProgram& program, const std::vector<int32_t>& tokens);

}  // namespace packlane
