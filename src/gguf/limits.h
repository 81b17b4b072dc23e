// What a header may hold. Real ones stay under 20 MB, 200 keys, 1.5 million array elements and
// 3000 tensors.
#pragma once

#include <cstdint>

namespace packlane::gguf {

inline constexpr int64_t kMaxHeaderBytes = 64'000'000;
inline constexpr int64_t kMaxKeys = 65'536;
inline constexpr int64_t kMaxTensors = 65'536;
/// Of a key or a tensor.
inline constexpr int64_t kMaxNameBytes = 512;
/// In all arrays together.
inline constexpr int64_t kMaxArrayElements = 4'000'000;
inline constexpr int64_t kMaxRank = 4;
inline constexpr int64_t kMaxDimension = int64_t{1} << 40;
inline constexpr int64_t kMaxAlignment = int64_t{1} << 30;

}  // namespace packlane::gguf
