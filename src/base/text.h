// Building messages and generated text.
#pragma once

#include <charconv>
#include <concepts>
#include <string>
#include <string_view>
#include <vector>

#include "packlane/base/dtype.h"
#include "packlane/base/error.h"
#include "packlane/base/shape.h"

namespace packlane {

void append_text(std::string& out, std::string_view text);
void append_text(std::string& out, const Shape& shape);
void append_text(std::string& out, DType dtype);
/// The shortest digits that give the number back.
void append_text(std::string& out, double number);

template <std::integral Integer>
void append_text(std::string& out, Integer number) {
  out += std::to_string(number);
}

template <class... Parts>
std::string text(const Parts&... parts) {
  std::string out;
  (append_text(out, parts), ...);
  return out;
}

template <class... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(text(parts...));
}

template <class Range>
std::string join(const Range& items, std::string_view separator = ", ") {
  std::string out;
  std::string_view before;
  for (const auto& item : items) {
    out += before;
    append_text(out, item);
    before = separator;
  }
  return out;
}

/// A name from a file, fit for a message: in quotes, on one line, and cut if it is very long.
std::string in_quotes(std::string_view name);

std::vector<std::string> split_text(std::string_view text, char separator);

std::string lowercase(std::string_view letters);

/// "12.3 MB"
std::string size_text(int64_t bytes);

/// Runs `action`, and puts `context` before the message of any Error it throws.
template <class Action>
decltype(auto) within(std::string_view context, Action&& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(context, ": ", error.what());
  }
}

}  // namespace packlane
