#pragma once

#include <cstddef>
#include <span>

#include "gguf/cursor.h"

namespace packlane::gguf {

/// Checks the magic and the version, and gives a cursor just after them. For another kind of file,
/// the error says what it looks like.
Cursor read_signature(std::span<const std::byte> file);

}  // namespace packlane::gguf
