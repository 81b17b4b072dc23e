#include "gguf/header_writer.h"

#include <ranges>

#include "base/arithmetic.h"
#include "base/text.h"
#include "gguf/ggml_types.h"
#include "gguf/header.h"
#include "gguf/signature.h"
#include "gguf/values.h"

namespace packlane::gguf {
namespace {

template <class Number>
std::string encoded(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string encoded_string(const std::string& letters) {
  return encoded<uint64_t>(letters.size()) + letters;
}

std::vector<std::string> kept_keys(const GgufFile& source, const NewKeys& new_keys) {
  const MappedFile file(source.paths().front());
  MemoryAllowance allowance;
  Cursor cursor(file, allowance);
  read_signature(cursor);
  cursor.number<uint64_t>();
  std::vector<std::string> records;
  for (auto left = cursor.number<uint64_t>(); left > 0; --left) {
    const int64_t start = cursor.position();
    const std::string key = cursor.name();
    read_value(cursor);
    if (!new_keys.contains(key) && key != kAlignmentKey && !key.starts_with("split.") &&
        !key.starts_with("quantize.")) {
      records.emplace_back(reinterpret_cast<const char*>(&file.bytes()[start]),
                           cursor.position() - start);
    }
  }
  return records;
}

}  // namespace

std::string rewritten_header(const GgufFile& source, const NewKeys& new_keys,
                             const std::vector<std::pair<std::string, uint32_t>>& tensor_types) {
  constexpr uint32_t kVersion = 3;
  constexpr uint32_t kU32Type = 4;
  constexpr uint32_t kStringType = 8;
  std::vector<std::string> keys = kept_keys(source, new_keys);
  for (const auto& [key, value] : new_keys) {
    const auto* number = std::get_if<uint32_t>(&value);
    keys.push_back(encoded_string(key) +
                   (number != nullptr
                        ? encoded(kU32Type) + encoded(*number)
                        : encoded(kStringType) + encoded_string(std::get<std::string>(value))));
  }
  std::string header = text("GGUF", encoded(kVersion), encoded<uint64_t>(tensor_types.size()),
                            encoded<uint64_t>(keys.size()), join(keys, ""));
  int64_t offset = 0;
  for (const auto& [name, type] : tensor_types) {
    const GgufTensor* tensor = source.find(name);
    if (tensor == nullptr) {
      fail(source.path(), ": tensor ", in_quotes(name), " is missing");
    }
    const Shape& shape = tensor->spec.shape;
    header += encoded_string(name) + encoded(static_cast<uint32_t>(shape.size()));
    for (const int64_t size : std::views::reverse(shape)) {
      header += encoded(size);
    }
    header += encoded(type) + encoded(offset);
    offset +=
        round_up(stored_byte_count(shape, format_for_ggml_id(type).encoding), kDefaultAlignment);
  }
  return header;
}

}  // namespace packlane::gguf
