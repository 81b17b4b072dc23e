#pragma once

#include "kernels/unpack/lookups.h"

namespace packlane::kernels::mxfp4 {

struct Format {
  static constexpr size_t kBlockElements = 32;
  static constexpr size_t kBlockBytes = 17;
  using Group = CodeGroup<24, 12>;

  PACKLANE_INLINE static Group unpack(TileBlock block, size_t /*index*/) {
    Group group = {};
    look_up_split_nibbles(kLevelCodes<codebooks::kFp4Levels, Group::kZero>, block, 1, group.codes);
    const auto exponent = bits_as<Ints>(load_bytes(block.at(0)));
    group.scale[0] =
        bits_as<Floats>(select(exponent < 2, (exponent + 1) << 21, (exponent - 1) << 23));
    return group;
  }
};

}  // namespace packlane::kernels::mxfp4
