// What quantized caches need beyond simd.h, on x86. kernels/attention/cache_codes.h says what each
// does.
#pragma once

#include "kernels/simd/simd.h"

namespace packlane::kernels {

#ifdef __AVX512F__

PACKLANE_INLINE WideFloats splat_half(const uint8_t* address) {
  return _mm512_maskz_cvtph_ps(kAllLanes, _mm256_set1_epi16(load<int16_t>(address)));
}

PACKLANE_INLINE WideWords load_wide_words(const uint8_t* address, size_t stride) {
  const __m512i low = _mm512_castsi256_si512(load<__m256i>(address));
  return bits_as<WideWords>(
      _mm512_maskz_inserti64x4(0xff, low, load<__m256i>(address + stride), 1));
}

PACKLANE_INLINE WideInts load_wide_signed_bytes(const uint8_t* address) {
  return bits_as<WideInts>(_mm512_maskz_cvtepi8_epi32(kAllLanes, load<__m128i>(address)));
}

template <size_t kEntries>
PACKLANE_INLINE WideFloats look_up(const float* table, WideWords indices) {
  const auto native_indices = bits_as<__m512i>(indices);
  if constexpr (kEntries <= 16) {
    return _mm512_maskz_permutexvar_ps(kAllLanes, native_indices, load<__m512>(table));
  } else if constexpr (kEntries == 32) {
    return _mm512_permutex2var_ps(load<__m512>(table), native_indices, load<__m512>(table + 16));
  } else {
    // Even 8 permutes are faster than a gather.
    constexpr uint32_t kHalf = kEntries / 2;
    const WideFloats low = look_up<kHalf>(table, indices);
    const WideFloats high = look_up<kHalf>(table + kHalf, indices);
    return (indices & kHalf) != 0 ? high : low;
  }
}

#else

PACKLANE_INLINE WideFloats splat_half(const uint8_t* address) {
  return _mm256_cvtph_ps(_mm_set1_epi16(load<int16_t>(address)));
}

PACKLANE_INLINE WideWords load_wide_words(const uint8_t* address, size_t /*stride*/) {
  return load<Words>(address);
}

PACKLANE_INLINE WideInts load_wide_signed_bytes(const uint8_t* address) {
  return bits_as<Ints>(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(address))));
}

template <size_t kEntries>
PACKLANE_INLINE WideFloats look_up(const float* table, WideWords indices) {
  if constexpr (kEntries <= 8) {
    return _mm256_permutevar8x32_ps(load<__m256>(table), native(indices));
  } else if constexpr (kEntries == 16) {
    return _mm256_blendv_ps(look_up<8>(table, indices), look_up<8>(table + 8, indices),
                            bits_as<Floats>(indices << 28));
  } else {
    return _mm256_i32gather_ps(table, native(indices & uint32_t{kEntries - 1}), sizeof(float));
  }
}

#endif

}  // namespace packlane::kernels
