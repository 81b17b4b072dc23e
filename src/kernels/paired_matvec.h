// The matvec on two tiles at once, which keeps up with memory even when the core is shared. The
// two halves of the rows are read as two forward streams.
#pragma once

#include "kernels/tile_pair.h"

namespace packlane::kernels {

template <class Format>
void paired_matvec(const TiledWeight<Format>& weight, const ByteActivations* activations,
                   const Output& output, Range rows) {
  using Weight = TiledWeight<Format>;
  const size_t first_tile = rows.first / kTileRows;
  const size_t tiles = divide_up(rows.last - rows.first, kTileRows);
  const size_t pairs = divide_up(tiles, 2);
  // Of an odd number of tiles, the middle one is in both halves.
  const size_t distance = tiles - pairs;
  const uint8_t* low = weight.tile(first_tile);
  const uint8_t* high = weight.tile(first_tile + distance);
  for (size_t pair = 0; pair < pairs; ++pair) {
    const ByteActivations* x = activations;
    WideFloats totals[1] = {};
    for (const uint8_t* end = low + weight.tile_bytes; low != end;
         low += Weight::kTileBlockBytes, high += Weight::kTileBlockBytes) {
      PACKLANE_UNROLL
      for (size_t group = 0; group < Weight::kBlockGroups; ++group) {
        fetch_ahead_of<Weight>(low, group);
        fetch_ahead_of<Weight>(high, group);
        add_pair(weight, low, high, group, x++, totals);
        keep_in_register(totals[0]);
      }
    }
    const size_t row = rows.first + pair * kTileRows;
    // A gate reads what it overwrites, so no row may be written twice.
    if (pair < distance) {
      output.write(0, row, lower_half(totals[0]));
    }
    output.write(0, row + distance * kTileRows, upper_half(totals[0]));
  }
}

}  // namespace packlane::kernels
