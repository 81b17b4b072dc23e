// The tuned CPU kernels as a back end. Each emitter's file defines the entries for its ops.
#pragma once

#include "packlane/passes/backend.h"

namespace packlane {

const Backend& cpu_backend();
/// The same with the AMX core for prompts.
const Backend& amx_backend();

}  // namespace packlane
