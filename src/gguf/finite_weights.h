#pragma once

#include "packlane/gguf/gguf_file.h"

namespace packlane::gguf {

/// Decodes every tensor, and throws naming the first with a value or a scale that is not finite.
void check_finite_weights(const GgufFile& file);

}  // namespace packlane::gguf
