// The AMX core, which multiplies in bf16. It is one object, "amx", that has PrepareRows, Matmul and
// DescribeFormat of each format that it takes, as packlane_FORMAT_amx_NAME.
#pragma once

#include "kernels/abi/common.h"

namespace packlane::kernels {

/// It reads 16 tokens at a time, and so up to this far past the prepared activations.
inline constexpr size_t kAmxSlackBytes = 1024;

PACKLANE_BEGIN_ARGUMENTS

/// Writes a pointer to the function that multiplies for Attention.
struct DescribeAmxProduct {
  static constexpr char kName[] = "describe_amx_product";
  void* function;
};

PACKLANE_END_ARGUMENTS

}  // namespace packlane::kernels
