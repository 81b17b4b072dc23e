// What a header may hold. docs/limits.md compares the limits with real files.
#pragma once

#include <cstdint>

namespace packlane::gguf {

/// Of memory, for the decoded headers of all parts together. It also bounds the time to read them.
inline constexpr int64_t kMaxHeaderBytes = 48'000'000;
inline constexpr int64_t kMaxParts = 4096;
inline constexpr int64_t kMaxKeys = 65'536;
inline constexpr int64_t kMaxTensors = 32'768;
/// Of a key or a tensor.
inline constexpr int64_t kMaxNameBytes = 512;
/// An array of numbers has depth 1.
inline constexpr int kMaxArrayDepth = 8;
inline constexpr int64_t kMaxRank = 4;
inline constexpr int64_t kMaxDimension = int64_t{1} << 40;
inline constexpr int64_t kMaxAlignment = int64_t{1} << 30;

}  // namespace packlane::gguf
