// The tuned CPU kernels as a back end. Each emitter's file defines the entries for its ops.
#pragma once

#include "packlane/passes/backend.h"

namespace packlane {

const Backend& cpu_backend();

}  // namespace packlane
