// The vector types of the kernels. A lane is one row of a weight tile, so an unpack step reads like
// scalar code for a single row.
#pragma once

#include <type_traits>

#include "kernels/abi/common.h"

#define PACKLANE_INLINE inline __attribute__((always_inline))
#define PACKLANE_KEEP_LOOP _Pragma("GCC unroll 1")
#define PACKLANE_UNROLL _Pragma("GCC unroll 32")
/// Starts the C function packlane_PREFIXNAME, where NAME must be the struct's `kName`. Its body
/// sees `call`, `group` and `groups`. Everything else in a kernel object is hidden.
#define PACKLANE_PREFIXED_KERNEL(prefix, name, Arguments)                           \
  static_assert(__builtin_strcmp(Arguments::kName, #name) == 0);                    \
  extern "C" __attribute__((visibility("protected"))) void packlane_##prefix##name( \
      const Arguments& call, [[maybe_unused]] size_t group, [[maybe_unused]] size_t groups)
#define PACKLANE_KERNEL(name, Arguments) PACKLANE_PREFIXED_KERNEL(, name, Arguments)

#ifdef __aarch64__
#include "kernels/simd/vectors_arm.h"
#endif

namespace packlane::kernels {

inline constexpr size_t kLanes = 8;
static_assert(kLanes == kTileRows);

/// The inner loops of matmul and attention use the widest vectors that the CPU has.
#ifdef __AVX512F__
inline constexpr size_t kWideLanes = 16;
#else
inline constexpr size_t kWideLanes = 8;
#endif

#ifdef __aarch64__
template <class Element>
using WideVectorOf = VectorOf<Element>;
#else
template <class Element>
using VectorOf [[gnu::vector_size(4 * kLanes)]] = Element;
template <class Element>
using WideVectorOf [[gnu::vector_size(4 * kWideLanes)]] = Element;
#endif

using Floats = VectorOf<float>;
using Ints = VectorOf<int32_t>;
/// Four bytes of each row.
using Words = VectorOf<uint32_t>;
using Shorts = VectorOf<int16_t>;
using Bytes = VectorOf<uint8_t>;
using SignedBytes = VectorOf<int8_t>;
using WideFloats = WideVectorOf<float>;
using WideInts = WideVectorOf<int32_t>;
using WideWords = WideVectorOf<uint32_t>;

template <class Vector>
inline constexpr size_t kLanesOf = sizeof(Vector) / 4;

inline constexpr size_t kCacheLine = 64;

template <class To, class From>
PACKLANE_INLINE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

template <class T>
PACKLANE_INLINE T load(const void* address) {
  T value;
  __builtin_memcpy(static_cast<void*>(&value), address, sizeof(T));
  return value;
}

template <class T>
PACKLANE_INLINE void store(void* address, T value) {
  __builtin_memcpy(address, &value, sizeof(T));
}

template <class Vector = Floats>
PACKLANE_INLINE Vector splat(float value) {
  return value - Vector{};
}

template <class Vector = Words>
PACKLANE_INLINE Vector splat_word(const void* address) {
  return Vector{} + load<std::remove_cvref_t<decltype(Vector{}[0])>>(address);
}

}  // namespace packlane::kernels
