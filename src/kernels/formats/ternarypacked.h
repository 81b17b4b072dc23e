#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::ternarypacked {

/// Eight of the encoding's blocks of one byte count as one here.
struct Format {
  static constexpr size_t kBlockElements = 32;
  static constexpr size_t kBlockBytes = 8;
  using Group = CodeGroup<3, 1>;

  PACKLANE_INLINE static Group unpack(TileBlock block, size_t /*index*/) {
    Group group = {};
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      group.codes[j] = spread_fields(load_bytes(block.at(j)), 0, 2);
    }
    group.scale[0] = splat(load<float>(block.trailer()));
    return group;
  }
};

}  // namespace packlane::kernels::ternarypacked
