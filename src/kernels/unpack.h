// What a packed format gives the shared cores. In kernels/formats/, a struct `Format` has:
//
//   kBlockElements, kBlockBytes
//   Group                              an instance of the template below
//   Group unpack(TileBlock, size_t)    the group of 32 elements with that index in the block
#pragma once

#include "kernels/simd.h"

namespace packlane::kernels {

/// The same block of 8 rows, interleaved. Offsets are those of the block in a file, and each read
/// must have the width that the format's description gives the field.
class TileBlock {
 public:
  explicit TileBlock(const uint8_t* bytes) : bytes_(bytes) {}

  [[nodiscard]] PACKLANE_INLINE Words word(size_t offset) const { return load<Words>(at(offset)); }
  [[nodiscard]] PACKLANE_INLINE Floats half(size_t offset) const { return load_halves(at(offset)); }

  /// `bits` bits from each of four bytes, starting at bit `shift`.
  [[nodiscard]] PACKLANE_INLINE Words codes(size_t offset, size_t shift, size_t bits) const {
    return codes_at(offset, shift, bits, 0);
  }

  /// The same, moved up to start at bit `target`.
  [[nodiscard]] PACKLANE_INLINE Words codes_at(size_t offset, size_t shift, size_t bits,
                                               size_t target) const {
    const Words moved =
        shift >= target ? word(offset) >> (shift - target) : word(offset) << (target - shift);
    return moved & ((((1U << bits) - 1) << target) * 0x01010101U);
  }

 private:
  [[nodiscard]] const uint8_t* at(size_t offset) const { return bytes_ + offset * kTileRows; }

  const uint8_t* bytes_;
};

inline constexpr size_t kGroupVectors = kGroupSize / 4;
/// Stands for the largest code of a format whose codes are signed bytes.
inline constexpr size_t kSignedCodes = 0;

/// 32 elements of each row of a tile: value = scale * code + offset. Signed codes have no offset.
/// The group is cut into `kPartCount` equal parts, each with its own scale and offset.
template <size_t kLargestCode, size_t kPartCount = 1>
struct CodeGroup {
  static constexpr bool kSigned = kLargestCode == kSignedCodes;
  static constexpr size_t kParts = kPartCount;
  static constexpr size_t kPartVectors = kGroupVectors / kParts;
  static_assert(kLargestCode < 128 && kParts <= 2);

  /// How many vectors of products can be summed in 16 bits without overflow.
  static constexpr size_t run_vectors() {
    size_t run = kPartVectors;
    while (run > 1 && run * 2 * (kSigned ? 128 : kLargestCode) * 127 > INT16_MAX) {
      run /= 2;
    }
    return run;
  }

  /// Vector j holds elements 4j to 4j + 3.
  Words codes[kGroupVectors];
  Floats scale[kParts];
  Floats offset[kParts];
};

}  // namespace packlane::kernels
