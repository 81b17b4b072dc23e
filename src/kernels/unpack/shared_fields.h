// Fields that several formats lay out alike. formats/fields.h describes them.
#pragma once

#include "kernels/unpack/unpack.h"

namespace packlane::kernels {

template <class Block, class Codes>
PACKLANE_INLINE void read_split_nibbles(Block block, size_t offset, Codes (&codes)[kGroupVectors]) {
  PACKLANE_UNROLL
  for (size_t j = 0; j < kGroupVectors; ++j) {
    codes[j] = block.codes(offset + j % 4 * 4, j / 4 * 4, 4);
  }
}

template <class Codes>
PACKLANE_INLINE void add_fifth_bits(Codes bits, Codes (&codes)[kGroupVectors]) {
  PACKLANE_UNROLL
  for (size_t j = 0; j < kGroupVectors; ++j) {
    codes[j] |= bits_to_bytes(bits, 4 * j, 16);
  }
}

template <class Block, class Group>
PACKLANE_INLINE void read_k_scales(Block block, size_t index, Group& group) {
  const auto scales =
      index < 4 ? block.codes(4, 0, 6) : block.codes(12, 0, 4) | block.codes_at(4, 6, 2, 4);
  const auto minima =
      index < 4 ? block.codes(8, 0, 6) : block.codes(12, 4, 4) | block.codes_at(8, 6, 2, 4);
  group.scale[0] = block.half(0) * to_floats(unsigned_byte(scales, index % 4));
  group.offset[0] = -block.half(2) * to_floats(unsigned_byte(minima, index % 4));
}

}  // namespace packlane::kernels
