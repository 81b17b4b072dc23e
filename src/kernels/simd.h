// The vector vocabulary of the kernels, on AVX2. A lane is one row of a weight tile, so an unpack
// step reads like scalar code for a single row.
#pragma once

#include <immintrin.h>

#include "kernels/abi.h"

#define PACKLANE_INLINE inline __attribute__((always_inline))
#define PACKLANE_UNROLL _Pragma("GCC unroll 16")

namespace packlane::kernels {

inline constexpr size_t kLanes = 8;
static_assert(kLanes == kTileRows);

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
/// Four bytes of each row.
using Words = uint32_t __attribute__((vector_size(32)));
using Shorts = int16_t __attribute__((vector_size(32)));

template <class To, class From>
PACKLANE_INLINE To bits_as(From value) {
  return __builtin_bit_cast(To, value);
}

template <class T>
PACKLANE_INLINE T load(const void* address) {
  T value;
  __builtin_memcpy(&value, address, sizeof(T));
  return value;
}

template <class T>
PACKLANE_INLINE void store(void* address, T value) {
  __builtin_memcpy(address, &value, sizeof(T));
}

/// Stops the compiler from reassociating a chain of sums, which would spill registers.
template <class Vector>
PACKLANE_INLINE void keep_in_register(Vector& value) {
  __asm__("" : "+x"(value));
}

PACKLANE_INLINE __m256i native(Words value) {
  return bits_as<__m256i>(value);
}

PACKLANE_INLINE Floats splat(float value) {
  return _mm256_set1_ps(value);
}

PACKLANE_INLINE Words splat_word(const void* address) {
  return bits_as<Words>(_mm256_set1_epi32(load<int32_t>(address)));
}

/// Reads `count` floats and fills the other lanes with zeros.
PACKLANE_INLINE Floats load_first(const float* address, size_t count) {
  const Ints mask = Ints{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count);
  return _mm256_maskload_ps(address, bits_as<__m256i>(mask));
}

PACKLANE_INLINE Floats load_halves(const void* address) {
  return _mm256_cvtph_ps(load<__m128i>(address));
}

PACKLANE_INLINE __m128i to_halves(Floats value) {
  return _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT);
}

PACKLANE_INLINE Words load_shorts(const void* address) {
  return bits_as<Words>(_mm256_cvtepu16_epi32(load<__m128i>(address)));
}

PACKLANE_INLINE Words load_bytes(const void* address) {
  return bits_as<Words>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(address))));
}

template <class Integers>
PACKLANE_INLINE Floats to_floats(Integers value) {
  return __builtin_convertvector(bits_as<Ints>(value), Floats);
}

PACKLANE_INLINE Ints round_to_ints(Floats value) {
  return bits_as<Ints>(_mm256_cvtps_epi32(value));
}

PACKLANE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}

PACKLANE_INLINE Floats maximum(Floats a, Floats b) {
  return _mm256_max_ps(a, b);
}

PACKLANE_INLINE Floats minimum(Floats a, Floats b) {
  return _mm256_min_ps(a, b);
}

PACKLANE_INLINE Floats magnitude(Floats value) {
  return bits_as<Floats>(bits_as<Words>(value) & 0x7fffffffU);
}

PACKLANE_INLINE float square_root(float value) {
  return _mm_cvtss_f32(_mm_sqrt_ss(_mm_set_ss(value)));
}

PACKLANE_INLINE float sum_of_lanes(Floats value) {
  value += _mm256_permute2f128_ps(value, value, 1);
  value += _mm256_permute_ps(value, 0x4e);
  value += _mm256_permute_ps(value, 0xb1);
  return value[0];
}

PACKLANE_INLINE float maximum_of_lanes(Floats value) {
  value = maximum(value, _mm256_permute2f128_ps(value, value, 1));
  value = maximum(value, _mm256_permute_ps(value, 0x4e));
  value = maximum(value, _mm256_permute_ps(value, 0xb1));
  return value[0];
}

/// 32 small integers as bytes, in order.
PACKLANE_INLINE Words narrow_to_bytes(const Ints (&values)[4]) {
  const __m256i low = _mm256_packs_epi32(bits_as<__m256i>(values[0]), bits_as<__m256i>(values[1]));
  const __m256i high = _mm256_packs_epi32(bits_as<__m256i>(values[2]), bits_as<__m256i>(values[3]));
  return bits_as<Words>(_mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

/// Bytes 0 and 2 of each lane, sign-extended to 16 bits.
PACKLANE_INLINE Words even_bytes(Words value) {
  return bits_as<Words>(_mm256_srai_epi16(_mm256_slli_epi16(native(value), 8), 8));
}

/// Bytes 1 and 3 of each lane, sign-extended to 16 bits.
PACKLANE_INLINE Words odd_bytes(Words value) {
  return bits_as<Words>(_mm256_srai_epi16(native(value), 8));
}

/// Byte `index` of each lane, as a signed number.
PACKLANE_INLINE Ints signed_byte(Words value, size_t index) {
  return bits_as<Ints>(value << (24 - 8 * index)) >> 24;
}

PACKLANE_INLINE Words unsigned_byte(Words value, size_t index) {
  return (value >> (8 * index)) & 0xffU;
}

/// Byte i of each lane becomes 0xff where bit `first + i` of that lane is set. 4 divides `first`.
PACKLANE_INLINE Words bits_to_masks(Words value, size_t first) {
  constexpr uint32_t kEachByte = 0x01010101U;
  const Words source = (Words{0, 4, 8, 12, 0, 4, 8, 12} + static_cast<uint32_t>(first / 8));
  const Words bits = Words{} + (0x08040201U << (first % 8));
  const auto spread =
      bits_as<Words>(_mm256_shuffle_epi8(native(value), native(source * kEachByte)));
  return bits_as<Words>(_mm256_cmpeq_epi8(native(spread & bits), native(bits)));
}

/// Unsigned bytes times signed bytes, summed in pairs. No pair may exceed 16 bits.
PACKLANE_INLINE Shorts dot_byte_pairs(Words unsigned_codes, Words signed_codes) {
  return bits_as<Shorts>(_mm256_maddubs_epi16(native(unsigned_codes), native(signed_codes)));
}

/// The same for two signed operands, of which `x` is never -128.
PACKLANE_INLINE Shorts dot_signed_byte_pairs(Words codes, Words x) {
  return bits_as<Shorts>(_mm256_maddubs_epi16(_mm256_abs_epi8(native(codes)),
                                              _mm256_sign_epi8(native(x), native(codes))));
}

PACKLANE_INLINE Ints dot_short_pairs(Words a, Words b) {
  return bits_as<Ints>(_mm256_madd_epi16(native(a), native(b)));
}

PACKLANE_INLINE Ints sum_short_pairs(Shorts value) {
  return dot_short_pairs(bits_as<Words>(value), Words{} + 0x00010001U);
}

}  // namespace packlane::kernels
