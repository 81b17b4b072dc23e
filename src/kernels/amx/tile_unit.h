// Intel's tile instructions, and a stand-in for them in the kernels that are built without AVX-512.
//
// Tiles 0 to 3 hold f32 sums [16][kWideLanes]. Tiles 4 and 5 hold left sides, bf16 [16][32]. Tiles
// 6 and 7 hold right sides, whose row r has steps 2r and 2r + 1 of each column in a lane.
#pragma once

#include "kernels/common.h"

namespace packlane::kernels {

inline constexpr size_t kAmxRows = 16;
inline constexpr size_t kAmxSteps = 32;
inline constexpr size_t kLeftRowBytes = kAmxSteps * sizeof(uint16_t);

struct alignas(kCacheLine) RightTile {
  WideWords pairs[kAmxRows];
};

/// Rounds to bf16, which is the upper half of the result. A NaN must be the usual one.
template <class Vector>
PACKLANE_INLINE auto bf16_bits(Vector values) {
  using Bits = std::conditional_t<sizeof(Vector) == sizeof(Words), Words, WideWords>;
  return (bits_as<Bits>(values) + 0x8000U) & 0xffff0000U;
}

/// Rounding could carry out of a NaN whose payload is all ones, and so hide it.
template <class Vector>
PACKLANE_INLINE Vector with_usual_nans(Vector values) {
  // NOLINTNEXTLINE(misc-redundant-expression): only a NaN differs from itself.
  return select(values == values, values, splat<Vector>(__builtin_nanf("")));
}

PACKLANE_INLINE WideWords bf16_pairs(WideFloats even, WideFloats odd) {
  return (bf16_bits(even) >> 16) | bf16_bits(odd);
}

#ifdef __AVX512F__

/// Linux lets a process use the tiles only once it has asked.
inline void request_tiles() {
  constexpr int64_t kRequestPermission = 0x1023;
  constexpr int64_t kTileData = 18;
  int64_t arch_prctl = 158;
  __asm__ volatile("syscall"
                   : "+a"(arch_prctl)
                   : "D"(kRequestPermission), "S"(kTileData)
                   : "rcx", "r11", "memory");
}

/// GCC's intrinsics do not say that they touch memory, so it would drop the stores before them.
// NOLINTBEGIN(readability-convert-member-functions-to-static): the stand-in's have state.
class TileUnit {
 public:
  TileUnit() {
    struct alignas(kCacheLine) Shapes {
      uint8_t palette = 1;
      uint8_t reserved[15] = {};
      uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
      uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
    };
    static constexpr Shapes kShapes;
    __asm__ volatile("ldtilecfg %0" ::"m"(kShapes));
  }
  TileUnit(const TileUnit&) = delete;
  TileUnit& operator=(const TileUnit&) = delete;
  ~TileUnit() { __asm__ volatile("tilerelease"); }

  template <int kTile>
  PACKLANE_INLINE void load(const void* rows, size_t stride) {
    __asm__ volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(rows), "r"(stride), "i"(kTile)
                     : "memory");
  }

  template <int kTile>
  PACKLANE_INLINE void store(void* rows, size_t stride) {
    __asm__ volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(rows), "r"(stride), "i"(kTile)
                     : "memory");
  }

  template <int kSums, int kLeft, int kRight>
  PACKLANE_INLINE void multiply_add() {
    __asm__ volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft),
                     "i"(kRight));
  }
};
// NOLINTEND(readability-convert-member-functions-to-static)

#else

inline void request_tiles() {}

class TileUnit {
 public:
  template <int kTile>
  void load(const void* rows, size_t stride) {
    for (size_t row = 0; row < kAmxRows; ++row) {
      __builtin_memcpy(tiles_[kTile][row], static_cast<const uint8_t*>(rows) + row * stride,
                       kTile == 4 || kTile == 5 ? kLeftRowBytes : sizeof(WideFloats));
    }
  }

  template <int kTile>
  void store(void* rows, size_t stride) {
    for (size_t row = 0; row < kAmxRows; ++row) {
      __builtin_memcpy(static_cast<uint8_t*>(rows) + row * stride, tiles_[kTile][row],
                       sizeof(WideFloats));
    }
  }

  template <int kSums, int kLeft, int kRight>
  void multiply_add() {
    add_products(tiles_[kSums], tiles_[kLeft], tiles_[kRight]);
  }

 private:
  using Tile = uint32_t[kAmxRows][kAmxSteps / 2];

  __attribute__((noinline)) static void add_products(Tile& sums, const Tile& left,
                                                     const Tile& right) {
    const auto even = [](WideWords pairs) { return bits_as<WideFloats>(pairs << 16); };
    const auto odd = [](WideWords pairs) { return bits_as<WideFloats>(pairs & 0xffff0000U); };
    for (size_t pair = 0; pair < kAmxSteps / 2; ++pair) {
      const auto columns = kernels::load<WideWords>(right[pair]);
      for (size_t row = 0; row < kAmxRows; ++row) {
        const auto factors = splat_word<WideWords>(&left[row][pair]);
        auto sum = kernels::load<WideFloats>(sums[row]);
        sum = kernels::multiply_add(even(factors), even(columns), sum);
        kernels::store(sums[row], kernels::multiply_add(odd(factors), odd(columns), sum));
      }
    }
  }

  Tile tiles_[8];
};

#endif

}  // namespace packlane::kernels
