#include "packlane/gguf/gguf_file.h"

#include <utility>

#include "base/text.h"
#include "gguf/parts.h"

namespace packlane {

GgufFile::GgufFile(std::string path) : path_(std::move(path)) {
  std::vector<gguf::Part> parts = gguf::read_parts(path_);
  metadata_ = std::move(parts.front().header.metadata);
  for (gguf::Part& part : parts) {
    for (GgufTensor& tensor : part.header.tensors) {
      tensor.part = paths_.size();
      index_by_name_.emplace(tensor.name, tensors_.size());
      tensors_.push_back(std::move(tensor));
    }
    paths_.push_back(part.path);
    mappings_.push_back({part.file->bytes(), part.file});
  }
}

const GgufTensor* GgufFile::find(std::string_view name) const {
  const auto entry = index_by_name_.find(name);
  return entry == index_by_name_.end() ? nullptr : &tensors_[entry->second];
}

TensorData GgufFile::data(const GgufTensor& tensor) const {
  const TensorSpec& spec = tensor.spec;
  const int64_t size = spec.stored_bytes();
  if (tensor.part >= mappings_.size() || tensor.offset < 0 ||
      tensor.offset > std::ssize(mappings_[tensor.part].view) - size) {
    fail(path_, ": tensor ", in_quotes(tensor.name), " does not lie in this file");
  }
  SharedBytes bytes = mappings_[tensor.part];
  bytes.view = bytes.view.subspan(tensor.offset, size);
  if (spec.stored_encoding().is_dense() && tensor.offset % size_of(spec.dtype) != 0) {
    bytes = SharedBytes::own(std::vector<std::byte>(bytes.view.begin(), bytes.view.end()));
  }
  return {spec.shape, spec.stored_encoding(), std::move(bytes), BlockOrder::row_major(),
          spec.dtype};
}

}  // namespace packlane
