// The CUDA kernels of a packed format, over the unpack step that the CPU's kernels use.
//
// A block of threads takes one tile of rows. Each 8 threads are a slice, with one row each, and the
// slices take turns at the groups of 32 columns.
#pragma once

#include "kernels/unpack/unpack.h"

namespace packlane::kernels::cuda {

inline constexpr uint32_t kSlices = kBlockThreads / kTileRows;

PACKLANE_INLINE uint32_t slice() {
  return threadIdx.x / kTileRows;
}

template <class Format>
PACKLANE_INLINE typename Format::Group unpack_group(const TiledWeight<Format>& weight, size_t tile,
                                                    uint32_t group) {
  using Weight = TiledWeight<Format>;
  return weight.unpack(weight.tile(tile) + group / Weight::kBlockGroups * Weight::kTileBlockBytes,
                       group % Weight::kBlockGroups);
}

template <class Group>
PACKLANE_INLINE float dot(const Group& weights, const RoundedGroup x) {
  // dp4a takes signed bytes. Flipping the top bit of a code takes a zero point of 128 from it.
  constexpr bool kFlips = Group::kLargest > 127;
  static_assert(!kFlips || Group::kZero == 128);
  constexpr size_t kPartWords = kGroupVectors / Group::kParts;
  float total = 0;
  PACKLANE_UNROLL
  for (size_t part = 0; part < Group::kParts; ++part) {
    const int32_t sum = Group::kParts == 1 ? x.sums[0] + x.sums[1] : x.sums[part];
    int32_t product = kFlips ? 0 : -Group::kZero * sum;
    PACKLANE_UNROLL
    for (size_t j = part * kPartWords; j < (part + 1) * kPartWords; ++j) {
      const Words codes = weights.codes[j] ^ (kFlips ? 0x80808080U : 0);
      product = __dp4a(bits_as<int32_t>(codes), x.codes[j], product);
    }
    total += weights.scale[part] * to_floats(product);
    if constexpr (Group::kHasOffset) {
      total += weights.offset[part] * to_floats(sum);
    }
  }
  return total * x.scale;
}

/// Adds up the slices' totals. Slice t gets those of token t.
template <uint32_t kTokens>
PACKLANE_INLINE float sum_of_slices(const float (&totals)[kTokens]) {
  static_assert(kTokens <= kSlices);
  __shared__ float warp_totals[kTokens][kBlockWarps][kTileRows];
  PACKLANE_UNROLL
  for (uint32_t token = 0; token < kTokens; ++token) {
    float total = totals[token];
    total += __shfl_xor_sync(~0U, total, kTileRows);
    total += __shfl_xor_sync(~0U, total, 2 * kTileRows);
    if (threadIdx.x % kWarpThreads < kTileRows) {
      warp_totals[token][threadIdx.x / kWarpThreads][lane()] = total;
    }
  }
  __syncthreads();
  float sum = 0;
  PACKLANE_UNROLL
  for (uint32_t warp = 0; warp < kBlockWarps; ++warp) {
    sum += warp_totals[slice() % kTokens][warp][lane()];
  }
  return sum;
}

template <class Format, uint32_t kTokens>
PACKLANE_INLINE void multiply(const uint8_t* bytes, const RoundedGroup* __restrict__ x, float* y,
                              uint32_t rows, uint32_t columns, uint32_t tokens) {
  const TiledWeight<Format> weight(bytes, rows, columns);
  const uint32_t first_token = blockIdx.y * kTokens;
  float totals[kTokens] = {};
  for (uint32_t group = slice(); group < weight.groups; group += kSlices) {
    const auto weights = unpack_group(weight, blockIdx.x, group);
    PACKLANE_UNROLL
    for (uint32_t i = 0; i < kTokens; ++i) {
      totals[i] += dot(weights, x[min(first_token + i, tokens - 1) * weight.groups + group]);
    }
  }
  const float sum = sum_of_slices(totals);
  const size_t token = first_token + slice();
  const size_t row = blockIdx.x * kTileRows + lane();
  if (slice() < kTokens && token < tokens && row < rows) {
    y[token * rows + row] = sum;
  }
}

/// Of each slice, only the thread of the wanted row works. An id outside the table is clamped.
template <class Format>
PACKLANE_INLINE void gather(const uint8_t* bytes, const int32_t* ids, float* y, uint32_t rows,
                            uint32_t columns) {
  using Group = typename Format::Group;
  const TiledWeight<Format> table(bytes, rows, columns);
  const uint32_t row = min(static_cast<uint32_t>(max(ids[blockIdx.x], 0)), rows - 1);
  if (lane() != row % kTileRows) {
    return;
  }
  for (uint32_t group = slice(); group < table.groups; group += kSlices) {
    const Group weights = unpack_group(table, row / kTileRows, group);
    float* out = y + (blockIdx.x * table.groups + group) * kGroupSize;
    PACKLANE_UNROLL
    for (size_t i = 0; i < kGroupSize; ++i) {
      const size_t part = i * Group::kParts / kGroupSize;
      const Words code = unsigned_byte(weights.codes[i / 4], i % 4);
      out[i] = weights.scale[part] * to_floats(code - Group::kZero) + weights.offset[part];
    }
  }
}

}  // namespace packlane::kernels::cuda
