#include "base/text.h"

#include <array>

namespace packlane {

void append_text(std::string& out, std::string_view text) {
  out += text;
}

void append_text(std::string& out, const Shape& shape) {
  out += to_string(shape);
}

void append_text(std::string& out, DType dtype) {
  out += name_of(dtype);
}

void append_text(std::string& out, double number) {
  std::array<char, 32> digits = {};
  out.append(digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr);
}

std::string in_quotes(std::string_view name) {
  constexpr size_t kLongest = 200;
  std::string out = "'";
  for (const char letter : name.substr(0, kLongest)) {
    out += static_cast<unsigned char>(letter) < ' ' || letter == '\x7f' ? '?' : letter;
  }
  return out + (name.size() > kLongest ? "...'" : "'");
}

std::string size_text(int64_t bytes) {
  if (bytes < 1000) {
    return text(bytes, " B");
  }
  constexpr std::array kUnits = {" kB", " MB", " GB", " TB"};
  size_t unit = 0;
  int64_t tenth = 100;
  for (; unit + 1 < kUnits.size() && bytes >= tenth * 10000; ++unit) {
    tenth *= 1000;
  }
  const int64_t tenths = (bytes + tenth / 2) / tenth;
  return text(tenths / 10, ".", tenths % 10, kUnits[unit]);
}

}  // namespace packlane
