#include "gguf/cursor.h"

#include <utility>

#include "base/text.h"
#include "gguf/limits.h"

namespace packlane::gguf {

std::span<const std::byte> Cursor::take(uint64_t size) {
  if (size > file_.size() - position_) {
    fail("the file is truncated: it has ", file_.size(), " bytes, and the header needs ", size,
         " more at byte ", position_);
  }
  if (std::cmp_greater(position_ + size, kMaxHeaderBytes)) {
    fail("the header is larger than the limit of ", size_text(kMaxHeaderBytes));
  }
  return file_.subspan(std::exchange(position_, position_ + size), size);
}

int64_t Cursor::count(std::string_view what, int64_t limit) {
  const auto value = number<uint64_t>();
  if (std::cmp_greater(value, limit)) {
    fail(what, " is ", value, ", above the limit of ", limit);
  }
  return static_cast<int64_t>(value);
}

std::string_view Cursor::string() {
  return letters(number<uint64_t>());
}

std::string_view Cursor::name() {
  const int64_t size = count("the length of its name", kMaxNameBytes);
  if (size == 0) {
    fail("its name is empty");
  }
  return letters(size);
}

std::string_view Cursor::letters(uint64_t size) {
  const std::span<const std::byte> bytes = take(size);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace packlane::gguf
