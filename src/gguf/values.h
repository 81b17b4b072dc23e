// A value is a u32 type and its payload. An array's payload is a u32 type, a u64 length and the
// payloads of its elements.
#pragma once

#include "gguf/cursor.h"
#include "packlane/base/metadata.h"

namespace packlane::gguf {

MetadataValue read_value(Cursor& cursor);

/// The value of a key that must be an integer from 0 to `limit`, if the key is there.
std::optional<int64_t> integer_key(const Metadata& metadata, std::string_view key, int64_t limit);

}  // namespace packlane::gguf
