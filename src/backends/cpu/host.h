#pragma once

#include <string_view>

namespace packlane {

/// Whether this CPU has every instruction that a module for the built-in target may use.
bool host_can_run(std::string_view target);

}  // namespace packlane
