#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

namespace packlane::gguf {

static_assert(std::endian::native == std::endian::little, "numbers are read as they lie");

/// Reads a header front to back. It throws rather than pass the file's end or the header limit.
class Cursor {
 public:
  explicit Cursor(std::span<const std::byte> file) : file_(file) {}

  [[nodiscard]] int64_t position() const { return static_cast<int64_t>(position_); }

  std::span<const std::byte> take(uint64_t size);

  template <class T>
  T number() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  /// A u64 that must not pass `limit`. `what` names it in the error.
  int64_t count(std::string_view what, int64_t limit);
  /// A u64 length, then that many bytes.
  std::string_view string();
  /// A string that names a key or a tensor.
  std::string_view name();

 private:
  std::string_view letters(uint64_t size);

  std::span<const std::byte> file_;
  size_t position_ = 0;
};

}  // namespace packlane::gguf
