#pragma once

#include <cstdint>
#include <string_view>

namespace packlane {

/// The type of a tensor's values. A packed tensor holds kF32 values, however it stores them.
enum class DType : uint8_t { kBool, kI8, kI16, kI32, kI64, kF16, kBF16, kF32, kF64 };

/// As MLIR spells it: "f32", "i1".
std::string_view name_of(DType dtype);
int64_t size_of(DType dtype);
bool is_float(DType dtype);

}  // namespace packlane
