// Two tiles side by side in the vectors of AVX-512. A lane gets the same bits as in one tile.
#pragma once

#include "kernels/matmul/packed_matvec.h"

namespace packlane::kernels {

template <class Group>
struct WideGroup {
  WideWords codes[kGroupVectors];
  WideFloats scale[Group::kParts];
  WideFloats offset[Group::kParts];
};

/// As OneTile.
struct TwoTiles {
  template <class Group>
  using Holding = WideGroup<Group>;

  [[nodiscard]] PACKLANE_INLINE WideWords word(size_t offset) const {
    return side_by_side(low.word(offset), high.word(offset));
  }
  [[nodiscard]] PACKLANE_INLINE WideFloats half(size_t offset) const {
    return load_wide_halves(low.at(offset), high.at(0) - low.at(0));
  }

  OneTile low;
  OneTile high;
};

using PairBlock = BlockOf<TwoTiles>;

PACKLANE_INLINE WideWords shorts_at(PairBlock block, size_t offset) {
  return side_by_side(load_shorts(block.low.at(offset)), load_shorts(block.high.at(offset)));
}

template <class Format>
concept UnpacksPairs = requires(PairBlock block) { Format::unpack(block, 0); };

/// `high` must not lie before `low`.
template <class Format>
PACKLANE_INLINE auto unpack_pair(const TiledWeight<Format>& weight, const uint8_t* low,
                                 const uint8_t* high, size_t index) {
  using Group = typename Format::Group;
  if constexpr (UnpacksPairs<Format>) {
    const uint8_t* trailer = weight.tile(weight.tiles);
    return Format::unpack(PairBlock{{{low, trailer}, {high, trailer}}}, index);
  } else {
    const Group first = Format::unpack(weight.block_at(low), index);
    const Group second = Format::unpack(weight.block_at(high), index);
    WideGroup<Group> both = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      both.codes[j] = side_by_side(first.codes[j], second.codes[j]);
    }
    PACKLANE_UNROLL
    for (size_t part = 0; part < Group::kParts; ++part) {
      both.scale[part] = side_by_side(first.scale[part], second.scale[part]);
      both.offset[part] = side_by_side(first.offset[part], second.offset[part]);
    }
    return both;
  }
}

/// Adds to `totals` the products of group `index` of two tiles' blocks with `kTokens` activations.
template <class Form, class Format, size_t kTokens>
PACKLANE_INLINE void add_pair(const TiledWeight<Format>& weight, const uint8_t* low,
                              const uint8_t* high, size_t index,
                              const typename Form::Activations* x, WideFloats (&totals)[kTokens]) {
  using Group = typename Format::Group;
  add_group<Group, Form, kTokens, 1>(
      FreshGroup<WideGroup<Group>, Form>{unpack_pair(weight, low, high, index)}, x, totals);
}

}  // namespace packlane::kernels
