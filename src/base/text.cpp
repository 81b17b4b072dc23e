#include "base/text.h"

#include <array>
#include <bit>
#include <cctype>
#include <optional>

namespace packlane {
namespace {

struct Character {
  uint32_t code;
  size_t bytes;
};

/// Nothing if the text does not start with valid UTF-8.
std::optional<Character> first_character(std::string_view letters) {
  const auto lead = static_cast<uint8_t>(letters.front());
  const size_t bytes = std::countl_one(lead);
  if (bytes == 0) {
    return Character{lead, 1};
  }
  if (bytes == 1 || bytes > 4 || bytes > letters.size()) {
    return std::nullopt;
  }
  uint32_t code = lead & (0x7fU >> bytes);
  for (const char letter : letters.substr(1, bytes - 1)) {
    if ((letter & 0xc0) != 0x80) {
      return std::nullopt;
    }
    code = (code << 6) | (letter & 0x3f);
  }
  constexpr std::array<uint32_t, 3> kSmallestCodes = {0x80, 0x800, 0x10000};
  const bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kSmallestCodes[bytes - 2] || code > 0x10ffff || is_surrogate) {
    return std::nullopt;
  }
  return Character{code, bytes};
}

bool is_printable(uint32_t code) {
  const bool is_control = code < ' ' || (code >= 0x7f && code <= 0x9f);
  const bool breaks_or_turns_the_line =
      (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return !is_control && !breaks_or_turns_the_line;
}

}  // namespace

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
  while (!name.empty() && out.size() <= kLongest) {
    const std::optional<Character> character = first_character(name);
    const size_t size = character ? character->bytes : 1;
    out += character && is_printable(character->code) ? name.substr(0, size) : "?";
    name.remove_prefix(size);
  }
  return out + (name.empty() ? "'" : "...'");
}

std::vector<std::string> split_text(std::string_view text, char separator) {
  std::vector<std::string> parts;
  for (size_t start = 0; start <= text.size(); start += parts.back().size() + 1) {
    parts.emplace_back(text.substr(start, text.find(separator, start) - start));
  }
  return parts;
}

std::string lowercase(std::string_view letters) {
  std::string lower;
  for (const unsigned char letter : letters) {
    lower += static_cast<char>(std::tolower(letter));
  }
  return lower;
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
