// The vocabulary of the unpack steps on a GPU. What is a vector of 8 rows on a CPU is here one
// value in each of 8 neighbouring threads, which together read 32 adjacent bytes.
#pragma once

#include "kernels/abi/cuda.h"

#define PACKLANE_INLINE __device__ __forceinline__
#define PACKLANE_KEEP_LOOP _Pragma("unroll 1")
#define PACKLANE_UNROLL _Pragma("unroll")

namespace packlane::kernels {

using Floats = float;
using Ints = int32_t;
using Words = uint32_t;

/// This thread's row in a tile.
PACKLANE_INLINE uint32_t lane() {
  return threadIdx.x % kTileRows;
}

template <class To, class From>
PACKLANE_INLINE To bits_as(From value) {
  To bits;
  memcpy(&bits, &value, sizeof(To));
  return bits;
}

template <class Vector>
PACKLANE_INLINE Vector load(const void* address) {
  return __ldg(static_cast<const Vector*>(address) + lane());
}

#ifdef __CUDACC__
// <cuda_fp16.h> has this too, and would double the time to compile.
PACKLANE_INLINE float half_to_float(uint16_t half) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(half));
  return value;
}
#endif

PACKLANE_INLINE Floats load_halves(const void* address) {
  return half_to_float(load<uint16_t>(address));
}

PACKLANE_INLINE Floats to_floats(Ints value) {
  return static_cast<float>(value);
}

/// Byte i is all ones if bit `first + i` is set.
PACKLANE_INLINE Words bits_to_masks(Words value, size_t first) {
  // The product holds bit i at bit 8i, and no two of its terms overlap.
  return ((value >> first & 15U) * 0x00204081U & 0x01010101U) * 0xffU;
}

}  // namespace packlane::kernels
