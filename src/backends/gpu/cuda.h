// Packed products and gathers as launches of the kernels of kernels/abi/cuda.h.
#pragma once

#include "packlane/passes/backend.h"

namespace packlane {

const Backend& cuda_backend();

}  // namespace packlane
