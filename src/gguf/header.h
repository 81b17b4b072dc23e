// A header is the signature, the counts of tensors and keys, the keys with their values, and the
// tensor table. Tensor data starts at the next multiple of the alignment.
#pragma once

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "gguf/cursor.h"
#include "packlane/tensor/format.h"

namespace packlane::gguf {

struct TensorEntry {
  std::string_view name;
  /// Outermost first.
  Shape shape;
  const Format* format = nullptr;
  /// From the start of the file.
  int64_t offset = 0;
  int64_t bytes = 0;
};

/// A checked header, as views into the file. Decoding no value until all is checked keeps the cost
/// of refusing a hostile file low.
struct Header {
  /// Each key, with a cursor at its value.
  std::map<std::string_view, Cursor> values;
  std::vector<TensorEntry> tensors;
};

Header read_header(std::span<const std::byte> file);

}  // namespace packlane::gguf
