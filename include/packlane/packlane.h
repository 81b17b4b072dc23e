// The whole public C++ API. Headers under src/ are internal.
#pragma once

#include "packlane/base/error.h"
#include "packlane/gguf/loader.h"
#include "packlane/graph/graph.h"
#include "packlane/hlo/emitter.h"
#include "packlane/irpa/archive.h"
#include "packlane/memory/weight_decision.h"
#include "packlane/passes/passes.h"
#include "packlane/pipeline/bundle.h"
#include "packlane/pipeline/compile.h"
#include "packlane/runtime/scheduler.h"
#include "packlane/tensor/format.h"
#include "packlane/tensor/layers.h"
#include "packlane/tensor/ops.h"
#include "packlane/trace/trace.h"
