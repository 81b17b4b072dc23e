// A small test harness, so that the tests need nothing but a compiler.
// A failed check ends its test. `packlane_tests WORD` runs the tests with WORD in their file or
// name, and `packlane_tests FILE.` those of one file.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <ranges>
#include <sstream>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#define TEST(name)                                          \
  static void test_##name();                                \
  [[maybe_unused]] static const bool registered_##name =    \
      ::check::register_test(__FILE__, #name, test_##name); \
  static void test_##name()

#define CHECK(...) \
  ::check::holds(static_cast<bool>(__VA_ARGS__), {__FILE__, __LINE__, #__VA_ARGS__})

/// The expected value may hold bare commas: CHECK_EQ(t.shape(), Shape{2, 3}).
#define CHECK_EQ(actual, ...) \
  ::check::equal((actual), (__VA_ARGS__), {__FILE__, __LINE__, #actual " == " #__VA_ARGS__})

/// CHECK_CLOSE(actual, expected, tolerance), on vectors of floats. The tolerance is absolute, and a
/// NaN is close to nothing. The expected values may be a braced list.
#define CHECK_CLOSE(actual, ...) \
  ::check::close({__FILE__, __LINE__, #actual}, (actual), __VA_ARGS__)

#define CHECK_THROWS(expression, message_part) \
  ::check::throws([&] { (void)(expression); }, (message_part), {__FILE__, __LINE__, #expression})

#define SKIP(reason) ::check::skip(reason)

namespace check {

/// A new empty folder, removed with all it holds when this goes out of scope.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// While in scope, adds a line to any failure: which format or shape a loop had reached.
class Context {
 public:
  explicit Context(std::string description);
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context();
};

// The rest serves the macros.

struct Site {
  const char* file;
  int line;
  const char* expression;
};

bool register_test(const char* file, const char* name, void (*body)()) noexcept;
[[noreturn]] void fail(const Site& site, const std::string& detail);
[[noreturn]] void skip(const std::string& reason);
void holds(bool condition, const Site& site);
void close(const Site& site, const std::vector<float>& actual, const std::vector<float>& expected,
           double tolerance);
void throws(const std::function<void()>& action, std::string_view message_part, const Site& site);

template <typename T>
std::string describe(const T& value) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    return '"' + std::string(value) + '"';
  } else if constexpr (std::is_enum_v<T> || std::is_integral_v<T>) {
    return std::to_string(static_cast<long long>(value));
  } else if constexpr (requires(std::ostream& stream) { stream << value; }) {
    std::ostringstream stream;
    stream.precision(9);
    stream << value;
    return stream.str();
  } else if constexpr (std::ranges::range<T>) {
    constexpr size_t kLongest = 400;
    std::string text;
    for (const auto& element : value) {
      if (text.size() > kLongest) {
        return "[" + text + ", ...]";
      }
      text += (text.empty() ? "" : ", ") + describe(element);
    }
    return "[" + text + "]";
  } else if constexpr (requires { value.has_value(); }) {
    return value.has_value() ? describe(*value) : "nothing";
  } else if constexpr (requires { value.name(); }) {
    return std::string(value.name());
  } else {
    return "(a value with no text form)";
  }
}

template <typename Actual, typename Expected>
void equal(const Actual& actual, const Expected& expected, const Site& site) {
  bool same = false;
  if constexpr (std::is_integral_v<Actual> && std::is_integral_v<Expected>) {
    // So that a size can be compared with a plain literal.
    same = static_cast<long long>(actual) == static_cast<long long>(expected);
  } else {
    same = actual == expected;
  }
  if (!same) {
    fail(site, "got " + describe(actual) + ", expected " + describe(expected));
  }
}

}  // namespace check
