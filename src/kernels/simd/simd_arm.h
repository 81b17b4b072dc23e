// The vector operations that need intrinsics, on NEON. Floats are added in the order that AVX2 has.
#pragma once

#include <arm_neon.h>

#include "kernels/simd/vectors.h"

namespace packlane::kernels {

/// A vector takes two of the 32.
inline constexpr size_t kVectorRegisters = 16;

/// Stops the compiler from reassociating a chain of sums, which would spill registers.
template <class Vector>
PACKLANE_INLINE void keep_in_register(Vector& value) {
  auto low = value.low;
  auto high = value.high;
  __asm__("" : "+w"(low), "+w"(high));
  value = {low, high};
}

PACKLANE_INLINE void wait_for(Floats& value, const uint8_t*& address) {
  __asm__("" : "+r"(address) : "w"(value.low));
}

/// Each lane of `mask` is all ones or all zeros.
template <class Vector>
PACKLANE_INLINE Vector select(Ints mask, Vector ones, Vector zeros) {
  const auto bits = bits_as<Words>(mask);
  const auto first = bits_as<Words>(ones);
  const auto second = bits_as<Words>(zeros);
  return bits_as<Vector>(Words(vbslq_u32(bits.low, first.low, second.low),
                               vbslq_u32(bits.high, first.high, second.high)));
}

/// Reads `count` floats and fills the other lanes with zeros.
PACKLANE_INLINE Floats load_first(const float* address, size_t count) {
  const auto at = [=](size_t lane) { return lane < count ? address[lane] : 0.0F; };
  return {at(0), at(1), at(2), at(3), at(4), at(5), at(6), at(7)};
}

PACKLANE_INLINE Floats load_halves(const void* address) {
  const auto halves = load<float16x8_t>(address);
  return {vcvt_f32_f16(vget_low_f16(halves)), vcvt_high_f32_f16(halves)};
}

PACKLANE_INLINE WideFloats load_wide_halves(const uint8_t* address, size_t /*stride*/ = 0) {
  return load_halves(address);
}

PACKLANE_INLINE void store_halves(void* address, Floats value) {
  store(address, vcvt_high_f16_f32(vcvt_f16_f32(value.low), value.high));
}

PACKLANE_INLINE Words widen_shorts(uint16x8_t shorts) {
  return {vmovl_u16(vget_low_u16(shorts)), vmovl_high_u16(shorts)};
}

PACKLANE_INLINE Words load_shorts(const void* address) {
  return widen_shorts(load<uint16x8_t>(address));
}

/// The low 16 bits of each lane.
PACKLANE_INLINE void store_shorts(void* address, Words value) {
  store(address, vuzp1q_u16(vreinterpretq_u16_u32(value.low), vreinterpretq_u16_u32(value.high)));
}

PACKLANE_INLINE Words load_bytes(const void* address) {
  return widen_shorts(vmovl_u8(load<uint8x8_t>(address)));
}

PACKLANE_INLINE Floats to_floats(Ints value) {
  return {vcvtq_f32_s32(value.low), vcvtq_f32_s32(value.high)};
}

PACKLANE_INLINE Ints round_to_ints(Floats value) {
  return {vcvtnq_s32_f32(value.low), vcvtnq_s32_f32(value.high)};
}

PACKLANE_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return {vfmaq_f32(c.low, a.low, b.low), vfmaq_f32(c.high, a.high, b.high)};
}

/// Both give a NaN back.
PACKLANE_INLINE Floats maximum(Floats a, Floats b) {
  return {vmaxq_f32(a.low, b.low), vmaxq_f32(a.high, b.high)};
}

PACKLANE_INLINE Floats minimum(Floats a, Floats b) {
  return {vminq_f32(a.low, b.low), vminq_f32(a.high, b.high)};
}

/// Swaps vectors and lanes.
PACKLANE_INLINE void transpose(Floats (&square)[kLanes]) {
  float turned[kLanes][kLanes];
  for (size_t i = 0; i < kLanes * kLanes; ++i) {
    turned[i % kLanes][i / kLanes] = square[i / kLanes][i % kLanes];
  }
  for (size_t i = 0; i < kLanes; ++i) {
    square[i] = load<Floats>(turned[i]);
  }
}

PACKLANE_INLINE float square_root(float value) {
  return vsqrt_f32(vdup_n_f32(value))[0];
}

PACKLANE_INLINE float sum_of_lanes(Floats value) {
  const float32x4_t four = value.low + value.high;
  return vaddv_f32(vget_low_f32(four) + vget_high_f32(four));
}

PACKLANE_INLINE float maximum_of_lanes(Floats value) {
  return vmaxvq_f32(vmaxq_f32(value.low, value.high));
}

/// The largest magnitude of 32 floats in every lane, or a NaN if there is one.
PACKLANE_INLINE Floats peak_of(const Floats (&values)[4]) {
  const auto magnitude = [&values](size_t i) {
    return Floats(vabsq_f32(values[i].low), vabsq_f32(values[i].high));
  };
  return maximum_of_lanes(
      maximum(maximum(magnitude(0), magnitude(1)), maximum(magnitude(2), magnitude(3))));
}

/// 32 small integers as bytes, in order.
PACKLANE_INLINE Words narrow_to_bytes(const Ints (&values)[4]) {
  const auto shorts = [&values](size_t i) {
    return vqmovn_high_s32(vqmovn_s32(values[i].low), values[i].high);
  };
  return bits_as<Words>(SignedBytes(vqmovn_high_s16(vqmovn_s16(shorts(0)), shorts(1)),
                                    vqmovn_high_s16(vqmovn_s16(shorts(2)), shorts(3))));
}

/// The sums of the first and of the last 16 signed bytes.
PACKLANE_INLINE void sum_halves(Words bytes, int32_t (&sums)[2]) {
  sums[0] = vaddlvq_s8(vreinterpretq_s8_u32(bytes.low));
  sums[1] = vaddlvq_s8(vreinterpretq_s8_u32(bytes.high));
}

/// Each byte of `sources` picks a byte of its half of `value`. From 128 on it picks zero.
PACKLANE_INLINE Words shuffle_bytes(Words value, Words sources) {
  const auto from = bits_as<Bytes>(value);
  const auto at = bits_as<Bytes>(sources);
  return bits_as<Words>(Bytes(vqtbl1q_u8(from.low, at.low), vqtbl1q_u8(from.high, at.high)));
}

/// Byte i of each lane becomes 0xff where bit `first + i` of that lane is set. 4 divides `first`.
PACKLANE_INLINE Words bits_to_bytes(Words value, size_t first, uint32_t one) {
  const Words source = Words{0, 4, 8, 12, 0, 4, 8, 12} + static_cast<uint32_t>(first / 8);
  const auto spread = bits_as<Bytes>(shuffle_bytes(value, source * 0x01010101U));
  const uint8x16_t bits = vreinterpretq_u8_u32(vdupq_n_u32(0x08040201U << (first % 8)));
  return bits_as<Words>(Bytes(vtstq_u8(spread.low, bits), vtstq_u8(spread.high, bits))) &
         (one * 0x01010101U);
}

PACKLANE_INLINE WideFloats load_wide_bf16(const void* address) {
  return bits_as<WideFloats>(load_shorts(address) << 16);
}

PACKLANE_INLINE WideFloats load_wide_first(const float* address, size_t count) {
  return load_first(address, count);
}

}  // namespace packlane::kernels
