// Packed products and gathers as launches of the kernels of kernels/abi/cuda.h.
#pragma once

#include "packlane/hlo/emitter.h"

namespace packlane {

/// Takes a `matmul` or a `gather` for which `uses_cuda_kernel` holds.
SsaValues convert_cuda(ConversionContext& context, const Node& node, const SsaValues& operands);

}  // namespace packlane
