// What must hold for any input, besides that no sanitizer objects and only an Error is thrown.
#pragma once

#include <algorithm>
#include <clocale>
#include <cstdlib>
#include <iostream>
#include <string>
#include <string_view>

namespace packlane::fuzzing {

inline void require(bool holds, std::string_view property, std::string_view subject) {
  if (!holds) {
    std::cerr << "broken: " << property << "\n" << subject.substr(0, 2000) << "\n";
    std::abort();
  }
}

/// One line of valid UTF-8, as the C library judges it.
inline void check_message(const std::string& message) {
  static const bool has_locale = std::setlocale(LC_CTYPE, "C.UTF-8") != nullptr;
  require(has_locale, "the locale C.UTF-8 exists", "");
  require(std::mbstowcs(nullptr, message.c_str(), 0) != static_cast<size_t>(-1),
          "a message is UTF-8", message);
  require(std::ranges::none_of(message, [](unsigned char letter) { return letter < ' '; }),
          "a message has no control characters", message);
}

/// The text with the contents of its strings and comments left out, so only its code is left.
inline std::string code_of(std::string_view mlir) {
  std::string code;
  for (size_t at = 0; at < mlir.size(); ++at) {
    const std::string_view rest = mlir.substr(at);
    if (rest.starts_with("//")) {
      at += std::min(rest.find('\n'), rest.size());
    } else if (rest.starts_with('"')) {
      // Packlane writes a quote within a string as \22.
      const size_t end = rest.find_first_of("\"\n", 1);
      require(end != std::string_view::npos && rest[end] == '"', "a string ends on its line", rest);
      at += end;
    }
    code += rest.front();
  }
  return code;
}

inline void check_module_text(std::string_view mlir) {
  const auto is_plain = [](char letter) {
    return letter == '\n' || (letter >= ' ' && letter <= '~');
  };
  require(std::ranges::all_of(mlir, is_plain), "a module is printable ASCII", mlir);
  const std::string code = code_of(mlir);
  for (const std::string_view pair : {"()", "[]", "{}"}) {
    require(std::ranges::count(code, pair[0]) == std::ranges::count(code, pair[1]),
            "brackets pair up", mlir);
  }
}

}  // namespace packlane::fuzzing
