#pragma once

#include <cstddef>
#include <span>

#include "gguf/cursor.h"

namespace packlane::gguf {

/// Throws unless the file starts as GGUF does. The error says what it looks like.
void refuse_other_kinds(std::span<const std::byte> file);

/// Moves past the magic, and checks the version.
void read_signature(Cursor& cursor);

}  // namespace packlane::gguf
