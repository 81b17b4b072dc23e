// What nvcc gives a kernel, so that the same source compiles for a CPU. It comes before each
// source.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "base/small_floats.h"
#include "threads.h"

// NOLINTBEGIN: the names are CUDA's.
#define __global__
#define __device__
#define __forceinline__ inline
// One block runs at a time.
#define __shared__ static

using packlane::testing::blockIdx;
using packlane::testing::threadIdx;
using std::max;
using std::min;

template <class T>
T __ldg(const T* address) {
  if (reinterpret_cast<uintptr_t>(address) % sizeof(T) != 0) {
    __builtin_trap();
  }
  return *address;
}

inline float half_to_float(uint16_t half) {
  return static_cast<float>(std::bit_cast<packlane::Half>(half));
}

inline int32_t __float2int_rn(float value) {
  return std::isnan(value) ? 0 : static_cast<int32_t>(std::lrint(value));
}

inline int32_t __dp4a(int32_t a, int32_t b, int32_t sum) {
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<int8_t>(a >> shift) * static_cast<int8_t>(b >> shift);
  }
  return sum;
}

inline void __syncthreads() {
  packlane::testing::wait_for_other_threads();
}

/// What each thread of this thread's warp passed.
template <class T>
std::array<T, 32> warp_values(T own) {
  static std::array<std::array<T, 32>, 32> warps;
  warps[threadIdx.x / 32][threadIdx.x % 32] = own;
  __syncthreads();
  const std::array<T, 32> values = warps[threadIdx.x / 32];
  __syncthreads();
  return values;
}

inline float __shfl_xor_sync(uint32_t /*threads*/, float value, uint32_t distance) {
  return warp_values(value)[threadIdx.x % 32 ^ distance];
}

inline uint32_t __reduce_max_sync(uint32_t /*threads*/, uint32_t value) {
  return std::ranges::max(warp_values(value));
}

inline int32_t __reduce_add_sync(uint32_t /*threads*/, int32_t value) {
  const std::array<int32_t, 32> values = warp_values(value);
  return std::reduce(values.begin(), values.end());
}
// NOLINTEND
