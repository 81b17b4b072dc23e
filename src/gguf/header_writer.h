#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "packlane/gguf/gguf_file.h"

namespace packlane::gguf {

using NewKeys = std::map<std::string, std::variant<uint32_t, std::string>>;

/// The header, without its padding, of one whole file with the tensors of `source` in these types.
/// It copies the keys byte for byte, but for those that say how `source` was stored and quantized.
/// The data has the default alignment.
std::string rewritten_header(const GgufFile& source, const NewKeys& new_keys,
                             const std::vector<std::pair<std::string, uint32_t>>& tensor_types);

}  // namespace packlane::gguf
