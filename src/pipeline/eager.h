#pragma once

#include <vector>

#include "packlane/pipeline/compile.h"

namespace packlane {

/// f32 [tokens, vocabulary], from running the model's graphs after the passes op by op. That is
/// what the portable lowering computes, without the wait for IREE's compiler.
Tensor eager_logits(const GgufFile& file, const CompileOptions& options,
                    const std::vector<int32_t>& tokens);

}  // namespace packlane
