// The calling convention of the CUDA kernels: what the emitter and the kernels must agree on.
//
// IREE passes a dispatch's operands, then its result, then its constants.
#pragma once

#include "kernels/abi/common.h"

namespace packlane::kernels::cuda {

/// The oldest GPU that the PTX runs on, and the name of this build of the kernels.
inline constexpr int kArchitecture = 80;
inline constexpr char kInstructionSet[] = "sm_80";

inline constexpr uint32_t kWarpThreads = 32;
inline constexpr uint32_t kBlockThreads = 128;
inline constexpr uint32_t kBlockWarps = kBlockThreads / kWarpThreads;
/// Tokens that a block of the matmul takes.
inline constexpr uint32_t kBlockTokens = 8;

/// 32 activations as signed bytes: value = scale * code.
struct alignas(16) RoundedGroup {
  int32_t codes[kGroupSize / 4];
  float scale;
  /// Of the codes of each half.
  int32_t sums[2];
};

/// Thread blocks.
struct Grid {
  size_t x;
  size_t y;
};

/// packlane_round: a warp for each group.
using Round = void(const float* x, RoundedGroup* rounded, uint32_t groups);

constexpr Grid round_grid(size_t groups) {
  return {(groups + kBlockWarps - 1) / kBlockWarps, 1};
}

/// packlane_FORMAT_matvec, for one token, and packlane_FORMAT_matmul: a block for each tile of
/// rows.
using Product = void(const uint8_t* weight, const RoundedGroup* x, float* y, uint32_t rows,
                     uint32_t columns, uint32_t tokens);

constexpr Grid product_grid(size_t rows, size_t tokens) {
  return {(rows + kTileRows - 1) / kTileRows, (tokens + kBlockTokens - 1) / kBlockTokens};
}

/// packlane_FORMAT_gather: a block for each id.
using Gather = void(const uint8_t* table, const int32_t* ids, float* y, uint32_t rows,
                    uint32_t columns);

constexpr Grid gather_grid(size_t ids) {
  return {ids, 1};
}

}  // namespace packlane::kernels::cuda
