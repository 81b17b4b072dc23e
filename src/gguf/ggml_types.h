#pragma once

#include <cstdint>

#include "packlane/tensor/format.h"

namespace packlane::gguf {

/// The registered format with this ggml id. Otherwise the error says what is known about the id.
const Format& format_for_ggml_id(uint32_t id);

}  // namespace packlane::gguf
