// The rates that no kernel can pass.
#pragma once

#include <string>

#include "timing.h"

namespace packlane::bench {

/// GB/s, of all threads together, sustained over many passes as a model's tokens are.
double read_bandwidth(const Settings& settings);

/// 10^9 multiplications and additions of bytes a second, with every operand in a register.
double peak_int8_rate(const std::string& instruction_set, const Settings& settings);

}  // namespace packlane::bench
