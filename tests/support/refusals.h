// What every refusal of a file must look like.
#pragma once

#include "check.h"
#include "packlane/base/error.h"

namespace packlane::testing {

/// The action must throw an Error of one line that names the path once, first, and holds `part`.
inline void check_refusal(const std::function<void()>& action, const std::string& path,
                          const std::string& part) {
  std::string message = "(nothing was thrown)";
  try {
    action();
  } catch (const Error& error) {
    message = error.what();
  }
  const check::Context context("the message \"" + message + "\", which should hold: " + part);
  CHECK(message.starts_with(path + ": "));
  CHECK_EQ(message.rfind(path), 0);
  CHECK(message.find(part, path.size()) != std::string::npos);
  CHECK(message.find('\n') == std::string::npos);
}

}  // namespace packlane::testing
