#include "check.h"

#include <cmath>
#include <cstdint>
#include <exception>
#include <iostream>
#include <limits>
#include <random>
#include <utility>

namespace check {
namespace {

struct Test {
  std::string name;
  void (*body)();
};

// Not derived from std::exception, so that the code under test cannot swallow them.
struct Failure {
  std::string report;
};
struct Skip {
  std::string reason;
};

std::vector<Test>& all_tests() {
  static std::vector<Test> tests;
  return tests;
}

std::vector<std::string>& open_contexts() {
  static std::vector<std::string> contexts;
  return contexts;
}

/// The contexts that an exception has left, outermost first.
std::string& unwound_contexts() {
  static std::string lines;
  return lines;
}

enum class Outcome : uint8_t { kPassed, kFailed, kSkipped };

Outcome run(const Test& test) {
  unwound_contexts().clear();
  std::string report;
  try {
    test.body();
    return Outcome::kPassed;
  } catch (const Skip& skipped) {
    std::cout << "SKIPPED " << test.name << ": " << skipped.reason << '\n';
    return Outcome::kSkipped;
  } catch (const Failure& failure) {
    report = failure.report;
  } catch (const std::exception& error) {
    report = std::string("  unexpected exception: ") + error.what() + '\n';
  }
  std::cout << "FAILED " << test.name << '\n' << unwound_contexts() << report << std::flush;
  return Outcome::kFailed;
}

}  // namespace

TempFolder::TempFolder() {
  std::random_device entropy;
  do {
    path_ = std::filesystem::temp_directory_path() / ("packlane-test-" + std::to_string(entropy()));
  } while (!std::filesystem::create_directory(path_));
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

Context::Context(std::string description) {
  open_contexts().push_back(std::move(description));
}

Context::~Context() {
  if (std::uncaught_exceptions() > 0) {
    unwound_contexts().insert(0, "  with " + open_contexts().back() + '\n');
  }
  open_contexts().pop_back();
}

bool register_test(const char* file, const char* name, void (*body)()) noexcept {
  all_tests().push_back({std::filesystem::path(file).stem().string() + "." + name, body});
  return true;
}

void fail(const Site& site, const std::string& detail) {
  throw Failure{"  " + std::string(site.file) + ":" + std::to_string(site.line) + ": " +
                site.expression + "\n  " + detail + '\n'};
}

void skip(const std::string& reason) {
  throw Skip{reason};
}

void holds(bool condition, const Site& site) {
  if (!condition) {
    fail(site, "is false");
  }
}

void close(const Site& site, const std::vector<float>& actual, const std::vector<float>& expected,
           double tolerance) {
  if (actual.size() != expected.size()) {
    fail(site, "has " + describe(actual.size()) + " values, expected " + describe(expected.size()));
  }
  size_t worst = 0;
  double worst_error = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    double error = actual[i] == expected[i] ? 0 : std::abs(double{actual[i]} - expected[i]);
    if (std::isnan(error)) {
      error = std::numeric_limits<double>::infinity();
    }
    if (error > worst_error) {
      worst = i;
      worst_error = error;
    }
  }
  if (worst_error > tolerance) {
    fail(site, "element " + describe(worst) + " of " + describe(actual.size()) + " is " +
                   describe(actual[worst]) + ", expected " + describe(expected[worst]) +
                   " within " + describe(tolerance));
  }
}

void throws(const std::function<void()>& action, std::string_view message_part, const Site& site) {
  try {
    action();
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    if (message.find(message_part) == std::string_view::npos) {
      fail(site, "threw " + describe(message) + ", which lacks " + describe(message_part));
    }
    return;
  }
  fail(site, "did not throw");
}

}  // namespace check

int main(int argc, char** argv) {
  const std::string_view filter = argc > 1 ? argv[1] : "";
  int passed = 0;
  int failed = 0;
  int skipped = 0;
  for (const auto& test : check::all_tests()) {
    if (filter.ends_with('.') ? test.name.starts_with(filter)
                              : test.name.find(filter) != std::string::npos) {
      const auto outcome = check::run(test);
      passed += outcome == check::Outcome::kPassed ? 1 : 0;
      failed += outcome == check::Outcome::kFailed ? 1 : 0;
      skipped += outcome == check::Outcome::kSkipped ? 1 : 0;
    }
  }
  std::cout << passed << " passed, " << failed << " failed, " << skipped << " skipped\n";
  // A filter that matches nothing is a mistake too.
  return failed > 0 || passed + skipped == 0 ? 1 : 0;
}
