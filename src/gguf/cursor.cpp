#include "gguf/cursor.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "base/text.h"

namespace packlane::gguf {

void MemoryAllowance::charge(int64_t bytes) {
  if (bytes > left_) {
    fail("the header needs more than the limit of ", size_text(kMaxHeaderBytes), " of memory");
  }
  left_ -= bytes;
}

void Cursor::require(uint64_t size) const {
  const size_t file_size = file_.bytes().size();
  if (size > file_size - position_) {
    fail("the file is truncated: it has ", file_size, " bytes, and the header needs ", size,
         " more at byte ", position_);
  }
}

int64_t Cursor::count(std::string_view what, int64_t limit) {
  const auto value = number<uint64_t>();
  if (std::cmp_greater(value, limit)) {
    fail(what, " is ", value, ", above the limit of ", limit);
  }
  return static_cast<int64_t>(value);
}

std::string Cursor::string() {
  return letters(number<uint64_t>());
}

std::string Cursor::name() {
  const int64_t size = count("the length of its name", kMaxNameBytes);
  if (size == 0) {
    fail("its name is empty");
  }
  return letters(size);
}

void Cursor::read(std::span<std::byte> out) {
  // Pages are given back as they are passed, or a header would be in memory twice.
  constexpr size_t kWindow = size_t{1} << 20;
  require(out.size());
  while (!out.empty()) {
    const size_t size = std::min(out.size(), kWindow - position_ % kWindow);
    std::memcpy(out.data(), file_.bytes().data() + position_, size);
    out = out.subspan(size);
    position_ += size;
    if (position_ % kWindow == 0) {
      file_.release_pages();
    }
  }
}

std::string Cursor::letters(uint64_t size) {
  constexpr int64_t kHeapOverhead = 24;
  require(size);
  if (size > std::string().capacity()) {
    allowance_.charge(static_cast<int64_t>(size) + kHeapOverhead);
  }
  std::string out(size, '\0');
  read(std::as_writable_bytes(std::span(out)));
  return out;
}

}  // namespace packlane::gguf
