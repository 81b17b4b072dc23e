#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "packlane/base/metadata.h"
#include "packlane/tensor/tensor_data.h"
#include "packlane/tensor/tensor_spec.h"

namespace packlane {

struct GgufTensor {
  std::string name;
  /// The shape is outermost first. Encoding and identity are set; block order is left undecided.
  TensorSpec spec;
  /// From the start of its file.
  int64_t offset = 0;
  /// The index of that file in `GgufFile::paths`.
  size_t part = 0;
};

/// A little-endian GGUF file of version 2 or 3, mapped into memory. Any one part of a split model
/// stands for all of it.
class GgufFile {
 public:
  /// Checks the whole header and reads no tensor data. Errors start with the path.
  explicit GgufFile(std::string path);

  [[nodiscard]] const std::string& path() const { return path_; }
  /// All parts in order, or just `path`.
  [[nodiscard]] const std::vector<std::string>& paths() const { return paths_; }
  /// The bytes of each of those.
  [[nodiscard]] const std::vector<SharedBytes>& mappings() const { return mappings_; }
  [[nodiscard]] const Metadata& metadata() const { return metadata_; }
  /// In the order of the tables.
  [[nodiscard]] const std::vector<GgufTensor>& tensors() const { return tensors_; }
  /// Null if there is no such tensor.
  [[nodiscard]] const GgufTensor* find(std::string_view name) const;
  /// A view into the mapping, which it keeps alive. Numbers that lie misaligned are copied.
  [[nodiscard]] TensorData data(const GgufTensor& tensor) const;

 private:
  std::string path_;
  std::vector<std::string> paths_;
  std::vector<SharedBytes> mappings_;
  Metadata metadata_;
  std::vector<GgufTensor> tensors_;
  std::map<std::string, size_t, std::less<>> index_by_name_;
};

}  // namespace packlane
