// A model may be split into files named NAME-00001-of-0000N.gguf. Each part is a GGUF file with
// some of the tensors and the `split.` keys. The first has the model's keys too.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "gguf/header.h"

namespace packlane::gguf {

struct Part {
  std::string path;
  std::shared_ptr<const MappedFile> file;
  /// Its tensors are located, and no two of any parts have the same name.
  Header header;
};

/// The file, or all parts in order if it is one of several. Errors start with `path`.
std::vector<Part> read_parts(const std::string& path);

}  // namespace packlane::gguf
