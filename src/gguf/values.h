// A value is a u32 type and its payload. An array's payload is a u32 type, a u64 length and the
// payloads of its elements.
#pragma once

#include <cstdint>

#include "gguf/cursor.h"
#include "packlane/base/metadata.h"

namespace packlane::gguf {

/// Checks a value and moves past it, allocating nothing. Gives the number of its array elements.
int64_t skip_value(Cursor& cursor);

/// Decodes a value that `skip_value` has accepted.
MetadataValue read_value(Cursor cursor);

/// The same for one that must be an integer. Anything else is refused without being decoded.
int64_t read_integer(Cursor cursor);

}  // namespace packlane::gguf
