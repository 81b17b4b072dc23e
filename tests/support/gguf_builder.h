// A small GGUF writer, made from the specification and sharing no code with the reader.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "packlane/tensor/format.h"

namespace packlane::testing {

/// Writes a file, and gives its path.
inline std::string write_bytes(const std::filesystem::path& path, const std::string& bytes) {
  std::ofstream stream(path, std::ios::binary);
  if (!(stream << bytes << std::flush)) {
    throw std::runtime_error("cannot write " + path.string());
  }
  return path.string();
}

/// A number or a string as GGUF stores it.
template <class T>
std::string gguf_bytes(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return {reinterpret_cast<const char*>(&value), sizeof value};
  } else {
    const std::string_view letters(value);
    return gguf_bytes<uint64_t>(letters.size()).append(letters);
  }
}

/// The id of the value type that matches a C++ type.
template <class T>
constexpr uint32_t gguf_type() {
  if constexpr (std::is_same_v<T, bool>) {
    return 7;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? 6 : 12;
  } else if constexpr (std::is_integral_v<T>) {
    constexpr uint32_t kUnsignedIdBySize[] = {0, 0, 2, 0, 4, 0, 0, 0, 10};
    return kUnsignedIdBySize[sizeof(T)] + (std::is_signed_v<T> ? 1 : 0);
  } else {
    return 8;
  }
}

/// It checks nothing, so that it can write damaged files too.
struct GgufBuilder {
  static constexpr uint32_t kArrayType = 9;

  struct KeyRecord {
    std::string name;
    uint32_t type = 0;
    std::string payload;
  };

  struct TensorRecord {
    std::string name;
    /// Outermost first.
    Shape shape;
    uint32_t ggml_id = 0;
    std::string data;
    /// Goes into the table in place of the true offset.
    std::optional<uint64_t> stated_offset = std::nullopt;
  };

  uint32_t version = 3;
  size_t alignment = 32;
  std::vector<KeyRecord> keys;
  std::vector<TensorRecord> tensors;

  /// Adds or replaces a key. The C++ type of the value picks its GGUF type.
  template <class T>
  GgufBuilder& set(const std::string& name, const T& value) {
    remove(name).keys.push_back({name, gguf_type<T>(), gguf_bytes(value)});
    return *this;
  }

  template <class T>
  GgufBuilder& set(const std::string& name, const std::vector<T>& values) {
    std::string payload = gguf_bytes(gguf_type<T>()) + gguf_bytes<uint64_t>(values.size());
    for (const auto& value : values) {
      payload += gguf_bytes<T>(value);
    }
    remove(name).keys.push_back({name, kArrayType, std::move(payload)});
    return *this;
  }

  /// Adds or replaces a tensor, whose data is row-major and in a format with a ggml id.
  GgufBuilder& tensor(const std::string& name, const Tensor& values) {
    const TensorData data = values.data();
    const auto view = data.bytes().view;
    std::string stored(reinterpret_cast<const char*>(view.data()), view.size());
    remove(name).tensors.push_back({name, data.shape(), ggml_id_of(data), std::move(stored)});
    return *this;
  }

  /// Drops the key or tensor of this name, if there is one.
  GgufBuilder& remove(const std::string& name) {
    std::erase_if(keys, [&](const KeyRecord& record) { return record.name == name; });
    std::erase_if(tensors, [&](const TensorRecord& record) { return record.name == name; });
    return *this;
  }

  /// Sets the alignment, and the key that states it.
  GgufBuilder& align(uint32_t multiple) {
    alignment = multiple;
    return set("general.alignment", multiple);
  }

  /// No padding follows the last tensor, so the file has no byte to spare.
  std::string bytes() const {
    std::string header = "GGUF" + gguf_bytes(version);
    header += gguf_bytes<uint64_t>(tensors.size()) + gguf_bytes<uint64_t>(keys.size());
    for (const KeyRecord& record : keys) {
      header += gguf_bytes(record.name) + gguf_bytes(record.type) + record.payload;
    }
    std::string data;
    for (const TensorRecord& record : tensors) {
      pad(data);
      header += table_entry(record, record.stated_offset.value_or(data.size()));
      data += record.data;
    }
    pad(header);
    return header + data;
  }

  /// Gives the path.
  std::string write(const std::filesystem::path& path) const { return write_bytes(path, bytes()); }

 private:
  static uint32_t ggml_id_of(const TensorData& data) {
    for (const Format* format : all_formats()) {
      if (format->encoding == infer_tensor_encoding(data) && format->dtype == data.dtype()) {
        return format->ggml_id.value();
      }
    }
    throw std::invalid_argument("no format holds " + infer_tensor_encoding(data).name());
  }

  static std::string table_entry(const TensorRecord& record, uint64_t offset) {
    std::string entry = gguf_bytes(record.name) + gguf_bytes<uint32_t>(record.shape.size());
    for (size_t axis = record.shape.size(); axis-- > 0;) {
      entry += gguf_bytes(record.shape[axis]);
    }
    return entry + gguf_bytes(record.ggml_id) + gguf_bytes(offset);
  }

  void pad(std::string& part) const {
    part.resize((part.size() + alignment - 1) / alignment * alignment);
  }
};

}  // namespace packlane::testing
