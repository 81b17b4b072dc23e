// The 16-bit float types. Narrowing rounds to the nearest, ties to even.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

namespace packlane {

class Half {
 public:
  Half() = default;

  explicit Half(float value) {
    const float size = std::fabs(value);
    if (std::isnan(value)) {
      bits_ = 0x7e00;
    } else if (size >= 65520.0F) {
      bits_ = 0x7c00;
    } else if (size < 0x1p-14F) {
      bits_ = static_cast<uint16_t>(std::nearbyint(size * 0x1p24F));
    } else {
      const uint32_t rebased = std::bit_cast<uint32_t>(size) - (112U << 23);
      bits_ = static_cast<uint16_t>((rebased + 0xfff + ((rebased >> 13) & 1)) >> 13);
    }
    bits_ |= std::signbit(value) ? 0x8000 : 0;
  }

  explicit operator float() const {
    const uint32_t size = bits_ & 0x7fffU;
    const uint32_t sign = (bits_ & 0x8000U) << 16;
    if (size < 0x400) {
      const float tiny = static_cast<float>(size) * 0x1p-24F;
      return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(tiny));
    }
    return std::bit_cast<float>(sign | ((size << 13) + ((size < 0x7c00 ? 112U : 224U) << 23)));
  }

 private:
  uint16_t bits_ = 0;
};

class BFloat {
 public:
  BFloat() = default;

  explicit BFloat(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const uint32_t rounded =
        std::isnan(value) ? bits | 0x400000 : bits + 0x7fff + ((bits >> 16) & 1);
    bits_ = static_cast<uint16_t>(rounded >> 16);
  }

  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits_} << 16); }

 private:
  uint16_t bits_ = 0;
};

}  // namespace packlane
