// Loading one weight at a time. Errors start with the file's path.
#pragma once

#include <string_view>

#include "packlane/gguf/gguf_file.h"
#include "packlane/memory/weight_decision.h"
#include "packlane/tensor/tensor.h"

namespace packlane {

/// The weight as it is stored, mapped and unread, with its encoding and identity on its spec.
Tensor load_weight(const GgufFile& file, std::string_view name);

/// The weight with the spec that `resolve_weight` gives it. One that is kept stays mapped and
/// row-major, since the archive writer does the reordering. One that is widened is decoded now.
Tensor load_weight(const GgufFile& file, std::string_view name, const WeightPolicy& policy);

}  // namespace packlane
