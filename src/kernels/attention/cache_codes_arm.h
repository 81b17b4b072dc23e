// What quantized caches need beyond simd.h, on NEON. kernels/attention/cache_codes.h says what each
// does.
#pragma once

#include "kernels/simd/simd.h"

namespace packlane::kernels {

PACKLANE_INLINE WideFloats splat_half(const uint8_t* address) {
  const float32x4_t four = vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16(load<uint16_t>(address))));
  return {four, four};
}

PACKLANE_INLINE WideWords load_wide_words(const uint8_t* address, size_t /*stride*/) {
  return load<Words>(address);
}

PACKLANE_INLINE WideInts load_wide_signed_bytes(const uint8_t* address) {
  const int16x8_t shorts = vmovl_s8(load<int8x8_t>(address));
  return {vmovl_s16(vget_low_s16(shorts)), vmovl_high_s16(shorts)};
}

template <size_t kEntries>
PACKLANE_INLINE WideFloats look_up(const float* table, WideWords indices) {
  indices &= uint32_t{kEntries - 1};
  if constexpr (kEntries <= 16) {
    // A table instruction picks from up to 64 bytes, so each lane asks for its float's four.
    const auto at = bits_as<Bytes>(indices * 0x04040404U + 0x03020100U);
    const auto* bytes = reinterpret_cast<const uint8_t*>(table);
    if constexpr (kEntries <= 8) {
      const uint8x16x2_t items = vld1q_u8_x2(bytes);
      return bits_as<Floats>(Bytes(vqtbl2q_u8(items, at.low), vqtbl2q_u8(items, at.high)));
    } else {
      const uint8x16x4_t items = vld1q_u8_x4(bytes);
      return bits_as<Floats>(Bytes(vqtbl4q_u8(items, at.low), vqtbl4q_u8(items, at.high)));
    }
  } else {
    const auto at = [=](size_t lane) { return table[indices[lane]]; };
    return {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
  }
}

}  // namespace packlane::kernels
