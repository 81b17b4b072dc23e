#include "packlane/gguf/gguf_file.h"

#include <utility>

#include "base/files.h"
#include "base/text.h"
#include "gguf/header.h"
#include "gguf/values.h"

namespace packlane {

GgufFile::GgufFile(std::string path) : path_(std::move(path)) {
  const auto mapping = std::make_shared<const MappedFile>(path_);
  bytes_ = {mapping->bytes(), mapping};
  const gguf::Header header = within(path_, [this] { return gguf::read_header(bytes_.view); });

  for (const auto& [key, cursor] : header.values) {
    metadata_.emplace(key, gguf::read_value(cursor));
  }
  tensors_.reserve(header.tensors.size());
  for (const gguf::TensorEntry& entry : header.tensors) {
    std::string name(entry.name);
    TensorSpec spec = TensorSpec{entry.shape, entry.format->dtype}
                          .with_tensor_encoding(entry.format->encoding)
                          .with_identity(name);
    index_by_name_.emplace(name, tensors_.size());
    tensors_.push_back({std::move(name), std::move(spec), entry.offset});
  }
}

const GgufTensor* GgufFile::find(std::string_view name) const {
  const auto entry = index_by_name_.find(name);
  return entry == index_by_name_.end() ? nullptr : &tensors_[entry->second];
}

TensorData GgufFile::data(const GgufTensor& tensor) const {
  const TensorSpec& spec = tensor.spec;
  const int64_t size = spec.stored_bytes();
  if (tensor.offset < 0 || tensor.offset > std::ssize(bytes_.view) - size) {
    fail(path_, ": tensor ", in_quotes(tensor.name), " does not lie in this file");
  }
  return {spec.shape, spec.stored_encoding(),
          SharedBytes{bytes_.view.subspan(tensor.offset, size), bytes_.owner},
          BlockOrder::row_major(), spec.dtype};
}

}  // namespace packlane
