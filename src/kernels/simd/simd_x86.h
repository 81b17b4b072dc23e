// The vector operations that need intrinsics, on AVX2 with or without VNNI and AVX-512.
#pragma once

#include <immintrin.h>

#include "kernels/simd/vectors.h"

namespace packlane::kernels {

#ifdef __AVX512F__
inline constexpr size_t kVectorRegisters = 32;
#else
inline constexpr size_t kVectorRegisters = 16;
#endif

/// Stops the compiler from reassociating a chain of sums, which would spill registers.
template <class Vector>
PACKLANE_INLINE void keep_in_register(Vector& value) {
  __asm__("" : "+v"(value));
}

/// Makes the compiler believe that `address` depends on `value`.
PACKLANE_INLINE void wait_for(Floats& value, const uint8_t*& address) {
  __asm__("" : "+r"(address), "+v"(value));
}

/// What `mask ? ones : zeros` means, which the vectors of NEON cannot spell.
template <class Mask, class Vector>
PACKLANE_INLINE Vector select(Mask mask, Vector ones, Vector zeros) {
  return mask ? ones : zeros;
}

PACKLANE_INLINE __m256i native(Words value) {
  return bits_as<__m256i>(value);
}

/// Reads `count` floats and fills the other lanes with zeros.
PACKLANE_INLINE Floats load_first(const float* address, size_t count) {
  const Ints mask = Ints{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count);
  return _mm256_maskload_ps(address, bits_as<__m256i>(mask));
}

PACKLANE_INLINE Floats load_halves(const void* address) {
  return _mm256_cvtph_ps(load<__m128i>(address));
}

PACKLANE_INLINE void store_halves(void* address, Floats value) {
  store(address, _mm256_cvtps_ph(value, _MM_FROUND_TO_NEAREST_INT));
}

PACKLANE_INLINE Words load_shorts(const void* address) {
  return bits_as<Words>(_mm256_cvtepu16_epi32(load<__m128i>(address)));
}

/// The low 16 bits of each lane.
PACKLANE_INLINE void store_shorts(void* address, Words value) {
  using Narrow = uint16_t __attribute__((vector_size(2 * kLanes)));
  store(address, __builtin_convertvector(value, Narrow));
}

PACKLANE_INLINE Words load_bytes(const void* address) {
  return bits_as<Words>(_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(address))));
}

PACKLANE_INLINE Floats to_floats(Ints value) {
  return __builtin_convertvector(value, Floats);
}

PACKLANE_INLINE Ints round_to_ints(Floats value) {
  return bits_as<Ints>(_mm256_cvtps_epi32(value));
}

PACKLANE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}

/// Both give a NaN in `b` back.
PACKLANE_INLINE Floats maximum(Floats a, Floats b) {
  return _mm256_max_ps(a, b);
}

PACKLANE_INLINE Floats minimum(Floats a, Floats b) {
  return _mm256_min_ps(a, b);
}

/// Swaps vectors and lanes.
PACKLANE_INLINE void transpose(Floats (&square)[kLanes]) {
  Floats pairs[kLanes];
  PACKLANE_UNROLL
  for (size_t i = 0; i < kLanes; i += 2) {
    pairs[i] = __builtin_shufflevector(square[i], square[i + 1], 0, 8, 1, 9, 4, 12, 5, 13);
    pairs[i + 1] = __builtin_shufflevector(square[i], square[i + 1], 2, 10, 3, 11, 6, 14, 7, 15);
  }
  Floats quads[kLanes];
  PACKLANE_UNROLL
  for (size_t i = 0; i < kLanes; i += 2) {
    const size_t from = i / 4 * 4 + i % 4 / 2;
    quads[i] = __builtin_shufflevector(pairs[from], pairs[from + 2], 0, 1, 8, 9, 4, 5, 12, 13);
    quads[i + 1] =
        __builtin_shufflevector(pairs[from], pairs[from + 2], 2, 3, 10, 11, 6, 7, 14, 15);
  }
  PACKLANE_UNROLL
  for (size_t i = 0; i < 4; ++i) {
    square[i] = __builtin_shufflevector(quads[i], quads[i + 4], 0, 1, 2, 3, 8, 9, 10, 11);
    square[i + 4] = __builtin_shufflevector(quads[i], quads[i + 4], 4, 5, 6, 7, 12, 13, 14, 15);
  }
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

/// The largest magnitude of 32 floats in every lane, or a NaN if there is one.
PACKLANE_INLINE Floats peak_of(const Floats (&values)[4]) {
  // As integers, magnitudes keep their order, and a NaN is above them all.
  const auto magnitude = [&values](size_t i) {
    return native(bits_as<Words>(values[i]) & 0x7fffffffU);
  };
  __m256i peaks = _mm256_max_epi32(_mm256_max_epi32(magnitude(0), magnitude(1)),
                                   _mm256_max_epi32(magnitude(2), magnitude(3)));
  peaks = _mm256_max_epi32(peaks, _mm256_permute2x128_si256(peaks, peaks, 1));
  peaks = _mm256_max_epi32(peaks, _mm256_shuffle_epi32(peaks, 0x4e));
  return bits_as<Floats>(_mm256_max_epi32(peaks, _mm256_shuffle_epi32(peaks, 0xb1)));
}

/// 32 small integers as bytes, in order.
PACKLANE_INLINE Words narrow_to_bytes(const Ints (&values)[4]) {
  const __m256i low = _mm256_packs_epi32(bits_as<__m256i>(values[0]), bits_as<__m256i>(values[1]));
  const __m256i high = _mm256_packs_epi32(bits_as<__m256i>(values[2]), bits_as<__m256i>(values[3]));
  return bits_as<Words>(_mm256_permutevar8x32_epi32(_mm256_packs_epi16(low, high),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
}

/// The sums of the first and of the last 16 signed bytes.
PACKLANE_INLINE void sum_halves(Words bytes, int32_t (&sums)[2]) {
  const __m256i eights = _mm256_sad_epu8(native(bytes ^ 0x80808080U), _mm256_setzero_si256());
  const Ints halves = bits_as<Ints>(eights) + bits_as<Ints>(_mm256_shuffle_epi32(eights, 0x4e));
  sums[0] = halves[0] - 16 * 128;
  sums[1] = halves[4] - 16 * 128;
}

/// Each byte of `sources` picks a byte of its half of `value`. From 128 on it picks zero.
PACKLANE_INLINE Words shuffle_bytes(Words value, Words sources) {
  return bits_as<Words>(_mm256_shuffle_epi8(native(value), native(sources)));
}

/// Byte i of each lane becomes `one` where bit `first + i` of that lane is set, and otherwise zero.
/// 4 divides `first`.
PACKLANE_INLINE Words bits_to_bytes(Words value, size_t first, uint32_t one) {
  constexpr uint32_t kEachByte = 0x01010101U;
  const Words source = (Words{0, 4, 8, 12, 0, 4, 8, 12} + static_cast<uint32_t>(first / 8));
  const Words bits = Words{} + (0x08040201U << (first % 8));
  const Words spread = shuffle_bytes(value, source * kEachByte);
  // The instruction takes bit 7 for a minus sign, so that byte starts out negative.
  const uint32_t ones = one * 0x00010101U + ((first % 8 == 0 ? one : -one) << 24);
  return bits_as<Words>(_mm256_sign_epi8(native(Words{} + ones), native(spread & bits)));
}

#ifdef __AVX512F__

// The masked forms are used because GCC 12 warns about the undefined lanes of the plain ones.
inline constexpr __mmask16 kAllLanes = 0xffff;

PACKLANE_INLINE __m512i native(WideWords value) {
  return bits_as<__m512i>(value);
}

/// 16 f16 values in a row, or 8 from each of two places that are `stride` bytes apart.
PACKLANE_INLINE WideFloats load_wide_halves(const uint8_t* address) {
  return _mm512_maskz_cvtph_ps(kAllLanes, load<__m256i>(address));
}

PACKLANE_INLINE WideFloats load_wide_halves(const uint8_t* address, size_t stride) {
  return _mm512_maskz_cvtph_ps(
      kAllLanes, _mm256_set_m128i(load<__m128i>(address + stride), load<__m128i>(address)));
}

PACKLANE_INLINE WideFloats load_wide_bf16(const void* address) {
  return bits_as<WideFloats>(
      bits_as<WideWords>(_mm512_maskz_cvtepu16_epi32(kAllLanes, load<__m256i>(address))) << 16);
}

PACKLANE_INLINE WideFloats load_wide_first(const float* address, size_t count) {
  return _mm512_maskz_loadu_ps(static_cast<__mmask16>((1U << count) - 1), address);
}

PACKLANE_INLINE WideFloats side_by_side(Floats low, Floats high) {
  return _mm512_maskz_insertf32x8(kAllLanes, _mm512_castps256_ps512(low), high, 1);
}

PACKLANE_INLINE WideWords side_by_side(Words low, Words high) {
  return bits_as<WideWords>(
      _mm512_maskz_inserti32x8(kAllLanes, _mm512_castsi256_si512(native(low)), native(high), 1));
}

PACKLANE_INLINE Floats lower_half(WideFloats value) {
  return _mm512_extractf32x8_ps(value, 0);
}

PACKLANE_INLINE Floats upper_half(WideFloats value) {
  return _mm512_extractf32x8_ps(value, 1);
}

PACKLANE_INLINE WideFloats to_floats(WideInts value) {
  return __builtin_convertvector(value, WideFloats);
}

PACKLANE_INLINE WideFloats to_floats(WideWords value) {
  return to_floats(bits_as<WideInts>(value));
}

PACKLANE_INLINE WideInts signed_byte(WideWords value, size_t index) {
  return bits_as<WideInts>(value << (24 - 8 * index)) >> 24;
}

PACKLANE_INLINE WideWords bits_to_bytes(WideWords value, size_t first, uint32_t one) {
  const WideWords source = WideWords{0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12, 0, 4, 8, 12} +
                           static_cast<uint32_t>(first / 8);
  const __m512i spread =
      _mm512_shuffle_epi8(bits_as<__m512i>(value), bits_as<__m512i>(source * 0x01010101U));
  const WideWords bits = WideWords{} + (0x08040201U << (first % 8));
  return bits_as<WideWords>(_mm512_maskz_mov_epi8(_mm512_test_epi8_mask(spread, native(bits)),
                                                  native(WideWords{} + one * 0x01010101U)));
}

PACKLANE_INLINE WideFloats multiply_add(WideFloats a, WideFloats b, WideFloats c) {
  return _mm512_fmadd_ps(a, b, c);
}

PACKLANE_INLINE WideFloats maximum(WideFloats a, WideFloats b) {
  return _mm512_maskz_max_ps(kAllLanes, a, b);
}

PACKLANE_INLINE WideFloats minimum(WideFloats a, WideFloats b) {
  return _mm512_maskz_min_ps(kAllLanes, a, b);
}

PACKLANE_INLINE float sum_of_lanes(WideFloats value) {
  return sum_of_lanes(lower_half(value) + upper_half(value));
}

PACKLANE_INLINE float maximum_of_lanes(WideFloats value) {
  return maximum_of_lanes(maximum(lower_half(value), upper_half(value)));
}

#else

PACKLANE_INLINE WideFloats load_wide_halves(const uint8_t* address, size_t /*stride*/ = 0) {
  return load_halves(address);
}

PACKLANE_INLINE WideFloats load_wide_bf16(const void* address) {
  // One shuffle of a repeated load does the work of widening and shifting. Its pattern must stay
  // in memory, since the sums of a matmul leave no register for it.
  static constexpr Words kSources = Words{0, 1, 2, 3, 4, 5, 6, 7} * 0x02020000U + 0x01008080U;
  auto values = bits_as<WideFloats>(_mm256_broadcastsi128_si256(load<__m128i>(address)));
  __asm__("vpshufb %1, %0, %0" : "+x"(values) : "m"(kSources));
  return values;
}

PACKLANE_INLINE WideFloats load_wide_first(const float* address, size_t count) {
  return load_first(address, count);
}

#endif

}  // namespace packlane::kernels
