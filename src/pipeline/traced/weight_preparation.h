#pragma once

#include "pipeline/resolution.h"

namespace packlane {

/// Brings the weights of a program's functions into the forms that they are stored in. Matrices
/// become [out, in] and filters become matrices, if kernels or `options.weight_type` need that.
/// Then they are quantized, named, and given the resolvers' decisions.
void prepare_weights(std::vector<Graph>& functions, const Target& target,
                     const CompileOptions& options);

}  // namespace packlane
