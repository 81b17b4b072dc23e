// What a packed format gives the shared cores. In kernels/formats/, a struct `Format` has:
//
//   kBlockElements, kBlockBytes
//   Group                              a CodeGroup or an OffsetGroup
//   Group unpack(TileBlock, size_t)    the group of 32 elements with that index in the block
//   kSharesManyWords, if it does       its groups share more words than 16 registers can keep
//   Block, if it needs one             a TileBlock with work that its groups share, which `unpack`
//                                      then takes
//
// An `unpack` that is a template over its block serves the pairs of kernels/matmul/tile_pair.h as
// well, which takes half the instructions on AVX-512.
#pragma once

#include "kernels/simd/simd.h"

namespace packlane::kernels {

/// The same block of 8 rows, interleaved. Offsets are those of the block in a file, and each read
/// must have the width that the format's description gives the field.
class OneTile {
 public:
  template <class Group>
  using Holding = Group;

  PACKLANE_INLINE OneTile(const uint8_t* bytes, const uint8_t* trailer)
      : bytes_(bytes), trailer_(trailer) {}

  /// The bytes after the weight's last block.
  [[nodiscard]] PACKLANE_INLINE const uint8_t* trailer() const { return trailer_; }
  /// Where the 8 rows' copies of the field at `offset` start.
  [[nodiscard]] PACKLANE_INLINE const uint8_t* at(size_t offset) const {
    return bytes_ + offset * kTileRows;
  }

  [[nodiscard]] PACKLANE_INLINE Words word(size_t offset) const { return load<Words>(at(offset)); }
  [[nodiscard]] PACKLANE_INLINE Floats half(size_t offset) const { return load_halves(at(offset)); }

 private:
  const uint8_t* bytes_;
  const uint8_t* trailer_;
};

template <class Tiles>
struct BlockOf : Tiles {
  /// `bits` bits from each of four bytes, starting at bit `shift`.
  [[nodiscard]] PACKLANE_INLINE auto codes(size_t offset, size_t shift, size_t bits) const {
    return codes_at(offset, shift, bits, 0);
  }

  /// The same, moved up to start at bit `target`.
  [[nodiscard]] PACKLANE_INLINE auto codes_at(size_t offset, size_t shift, size_t bits,
                                              size_t target) const {
    const auto word = Tiles::word(offset);
    const auto moved = shift >= target ? word >> (shift - target) : word << (target - shift);
    return moved & ((((1U << bits) - 1) << target) * 0x01010101U);
  }
};

using TileBlock = BlockOf<OneTile>;

/// A group in vectors as wide as the block's.
template <class Group, class Block>
using GroupIn = typename Block::template Holding<Group>;

inline constexpr size_t kGroupVectors = kGroupSize / 4;

/// 32 elements of each row of a tile, as unsigned bytes up to `kLargestCode`:
/// value = scale * (code - kZeroPoint). Codes above 129 need a zero point of 128. The group is cut
/// into `kPartCount` equal parts, each with its own scale.
template <int kLargestCode, int kZeroPoint, size_t kPartCount = 1>
struct CodeGroup {
  static constexpr int kLargest = kLargestCode;
  static constexpr int kZero = kZeroPoint;
  static constexpr size_t kParts = kPartCount;
  static constexpr bool kHasOffset = false;
  static_assert(kParts <= 2);

  /// Vector j holds elements 4j to 4j + 3.
  Words codes[kGroupVectors];
  Floats scale[kParts];
  /// Only of an OffsetGroup.
  Floats offset[kParts];
};

/// The same with an offset added to each value. With a zero point too, it has only one part.
template <int kLargestCode, size_t kPartCount = 1, int kZeroPoint = 0>
struct OffsetGroup : CodeGroup<kLargestCode, kZeroPoint, kPartCount> {
  static constexpr bool kHasOffset = true;
  static_assert(kZeroPoint == 0 || kPartCount == 1);
};

/// Whether a format's groups take so much code that, unrolled, they would not fit the CPU's cache
/// of decoded instructions.
template <class Format>
inline constexpr bool kLoopsOverGroups = requires { requires Format::Block::kHasLongGroups; };

/// Calls `visit` with the index of each group of a block.
template <class Format, class Visit>
PACKLANE_INLINE void for_each_group(const Visit& visit) {
  constexpr size_t kGroups = Format::kBlockElements / kGroupSize;
  if constexpr (kLoopsOverGroups<Format>) {
    PACKLANE_KEEP_LOOP
    for (size_t group = 0; group < kGroups; ++group) {
      visit(group);
    }
  } else {
    PACKLANE_UNROLL
    for (size_t group = 0; group < kGroups; ++group) {
      visit(group);
    }
  }
}

/// A weight in the kernel-feed order.
template <class Format>
struct TiledWeight {
  static constexpr size_t kBlockGroups = Format::kBlockElements / kGroupSize;
  static constexpr size_t kTileBlockBytes = Format::kBlockBytes * kTileRows;

  PACKLANE_INLINE TiledWeight(const uint8_t* first_byte, size_t rows, size_t columns)
      : bytes(first_byte),
        tiles((rows + kTileRows - 1) / kTileRows),
        groups(columns / kGroupSize),
        tile_bytes(groups / kBlockGroups * kTileBlockBytes) {}

  [[nodiscard]] PACKLANE_INLINE const uint8_t* tile(size_t index) const {
    return bytes + index * tile_bytes;
  }

  /// What `Format::unpack` takes.
  [[nodiscard]] PACKLANE_INLINE auto block_at(const uint8_t* address) const {
    const TileBlock block = {{address, tile(tiles)}};
    if constexpr (requires { typename Format::Block; }) {
      return typename Format::Block(block);
    } else {
      return block;
    }
  }

  const uint8_t* bytes;
  size_t tiles;
  size_t groups;
  size_t tile_bytes;
};

}  // namespace packlane::kernels
