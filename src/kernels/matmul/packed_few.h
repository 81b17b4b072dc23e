// A few tokens times a packed weight on AVX2. As in the matvec, a group goes straight from its
// unpacking to its products, and the weight is read as a forward stream.
#pragma once

#include "kernels/matmul/packed_matmul.h"
#include "kernels/matmul/packed_matvec.h"

namespace packlane::kernels {

/// As PackedMatmul::run, for at most `kTokens` tokens.
template <class Format, size_t kTokens>
__attribute__((flatten)) void multiply_few(const TiledWeight<Format>& weight,
                                           const typename PackedMatmul<Format>::Activations* x,
                                           Range tokens, const Output& output, size_t row) {
  using Group = typename Format::Group;
  using Form = MatmulForm<Group>;
  const size_t last_tile = smaller(row / kTileRows + kPanelTiles, weight.tiles);
  for (size_t tile = row / kTileRows; tile < last_tile; ++tile) {
    const auto* next = x + tokens.first * weight.groups;
    Floats totals[kTokens] = {};
    for (const uint8_t* block = weight.tile(tile); block != weight.tile(tile + 1);
         block += weight.kTileBlockBytes) {
      for_each_group<Format>([&](size_t group) __attribute__((always_inline)) {
        fetch_ahead_of<Format>(block + kNearBytes, group);
        add_group<Group, Form, kTokens, 1>(FreshGroup<Group, Form>{weight.unpack(block, group)},
                                           next, totals);
        next += kQuadTokens;
        PACKLANE_UNROLL
        for (Floats& total : totals) {
          keep_in_register(total);
        }
      });
    }
    for (size_t token = tokens.first; token < tokens.last; ++token) {
      output.write(token, tile * kTileRows, totals[token - tokens.first]);
    }
  }
}

}  // namespace packlane::kernels
