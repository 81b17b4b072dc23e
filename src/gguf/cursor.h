#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/files.h"
#include "gguf/limits.h"

namespace packlane::gguf {

static_assert(std::endian::native == std::endian::little, "numbers are read as they lie");

/// The memory that headers may still take. Each allocation is charged before it is made.
class MemoryAllowance {
 public:
  void charge(int64_t bytes);

 private:
  int64_t left_ = kMaxHeaderBytes;
};

/// Reads a header front to back. It throws rather than pass the file's end or the allowance.
class Cursor {
 public:
  Cursor(const MappedFile& file, MemoryAllowance& allowance) : file_(file), allowance_(allowance) {}

  [[nodiscard]] int64_t position() const { return static_cast<int64_t>(position_); }
  [[nodiscard]] MemoryAllowance& allowance() const { return allowance_; }

  /// Throws unless the file has this many more bytes.
  void require(uint64_t size) const;

  template <class T>
  T number() {
    T value;
    read(std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }

  /// A u64 that must not pass `limit`. `what` names it in the error.
  int64_t count(std::string_view what, int64_t limit);
  /// A u64 length, then that many bytes.
  std::string string();
  /// A string that names a key or a tensor.
  std::string name();

 private:
  void read(std::span<std::byte> out);
  std::string letters(uint64_t size);

  const MappedFile& file_;
  MemoryAllowance& allowance_;
  size_t position_ = 0;
};

}  // namespace packlane::gguf
