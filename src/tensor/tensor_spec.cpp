#include "packlane/tensor/tensor_spec.h"

#include "base/text.h"

namespace packlane {
namespace {

template <class T>
std::optional<T> fact(const TensorSpec& spec, std::string_view key) {
  const auto entry = spec.metadata.find(key);
  if (entry == spec.metadata.end()) {
    return std::nullopt;
  }
  const T* value = std::any_cast<T>(&entry->second);
  if (value == nullptr) {
    fail("metadata entry ", in_quotes(key), " has a value of the wrong type");
  }
  return *value;
}

template <class T>
TensorSpec with_fact(TensorSpec spec, std::string_view key, const std::optional<T>& value) {
  if (value) {
    spec.metadata[std::string(key)] = *value;
  } else {
    spec.metadata.erase(std::string(key));
  }
  return spec;
}

}  // namespace

std::optional<TensorEncoding> TensorSpec::tensor_encoding() const {
  return fact<TensorEncoding>(*this, kTensorEncodingKey);
}

TensorSpec TensorSpec::with_tensor_encoding(const std::optional<TensorEncoding>& value) const {
  return with_fact(*this, kTensorEncodingKey, value);
}

std::optional<BlockOrder> TensorSpec::block_order() const {
  return fact<BlockOrder>(*this, kBlockOrderKey);
}

TensorSpec TensorSpec::with_block_order(const std::optional<BlockOrder>& value) const {
  return with_fact(*this, kBlockOrderKey, value);
}

std::optional<std::string> TensorSpec::identity() const {
  return fact<std::string>(*this, kIdentityKey);
}

TensorSpec TensorSpec::with_identity(const std::optional<std::string>& value) const {
  return with_fact(*this, kIdentityKey, value);
}

TensorEncoding TensorSpec::stored_encoding() const {
  return tensor_encoding().value_or(TensorEncoding::dense(size_of(dtype)));
}

BlockOrder TensorSpec::stored_order() const {
  return block_order().value_or(BlockOrder::row_major());
}

int64_t TensorSpec::stored_bytes() const {
  return stored_byte_count(shape, stored_encoding(), stored_order());
}

bool TensorSpec::is_packed() const {
  return !metadata.empty() &&
         (!stored_encoding().is_dense() || stored_order() != BlockOrder::row_major());
}

std::string to_string(const TensorSpec& spec) {
  std::string out = text(spec.dtype, spec.shape);
  if (const auto encoding = spec.tensor_encoding(); encoding && !encoding->is_dense()) {
    out += " " + encoding->name();
  }
  if (const auto order = spec.block_order()) {
    out += " " + order->name();
  }
  return out;
}

}  // namespace packlane
