#pragma once

#include <stdexcept>

namespace packlane {

/// Input that Packlane cannot use. The message names the file, tensor, key or op, and the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace packlane
