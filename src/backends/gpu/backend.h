// Kernels that the compiler writes for each model, in one form for Vulkan, Metal, CUDA and ROCm.
// `language/` has what they are written with, and `kernels/` the kernels. docs/gpu.md has the
// design.
#pragma once

#include "backends/gpu/profile.h"
#include "packlane/passes/backend.h"

namespace packlane::gpu {

const Backend& backend_for(const Profile& profile);

/// Eight neighbouring threads each take a row, and so read one memory sector of 32 bytes together.
inline constexpr int64_t kTileRows = 8;

inline BlockOrder feed_order() {
  return BlockOrder::row_tiles(kTileRows);
}

}  // namespace packlane::gpu
