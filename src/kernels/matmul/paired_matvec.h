// The matvec with both of its streams in one vector, which keeps up with memory even when the core
// is shared.
#pragma once

#include "kernels/matmul/tile_pair.h"

namespace packlane::kernels {

/// Flattened for the same reason as `packed_matvec`.
template <class Format, class Activations>
__attribute__((flatten)) void paired_matvec(const TiledWeight<Format>& weight,
                                            const Activations* activations, const Output& output,
                                            Range rows) {
  using Weight = TiledWeight<Format>;
  const RowHalves halves(rows);
  const uint8_t* low = weight.tile(halves.low_tile);
  const uint8_t* high = weight.tile(halves.high_tile);
  for (size_t pair = 0; pair < halves.pairs; ++pair) {
    const Activations* x = activations;
    WideFloats totals[1] = {};
    for (const uint8_t* end = low + weight.tile_bytes; low != end;
         low += Weight::kTileBlockBytes, high += Weight::kTileBlockBytes) {
      PACKLANE_UNROLL
      for (size_t group = 0; group < Weight::kBlockGroups; ++group) {
        fetch_ahead_of<Format>(low, group);
        fetch_ahead_of<Format>(high, group);
        add_pair<MatvecForm<typename Format::Group>>(weight, low, high, group, x++, totals);
        keep_in_register(totals[0]);
      }
    }
    halves.write(output, 0, pair, lower_half(totals[0]), upper_half(totals[0]));
  }
}

}  // namespace packlane::kernels
