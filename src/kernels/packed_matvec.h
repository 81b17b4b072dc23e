// One token times a packed weight. Bound by memory, so the weight is one forward stream.
#pragma once

#include "kernels/products.h"

namespace packlane::kernels {

/// How far ahead a line is fetched into the L2 cache, and then into L1.
inline constexpr size_t kFarBytes = 8192;
inline constexpr size_t kNearBytes = 1024;

/// A group that is still in registers, as `add_group` reads it.
template <class Group, class Form>
struct FreshGroup {
  PACKLANE_INLINE auto codes(size_t /*vector*/, size_t step) const {
    return Form::weights_for(group.codes, step);
  }
  PACKLANE_INLINE auto scale(size_t /*vector*/, size_t part) const { return group.scale[part]; }
  PACKLANE_INLINE auto offset(size_t /*vector*/, size_t part) const { return group.offset[part]; }

  const Group& group;
};

/// Fetches the lines ahead of one group's part of a block.
template <class Weight>
PACKLANE_INLINE void fetch_ahead_of(const uint8_t* block, size_t group) {
  constexpr size_t kBlockLines = divide_up(Weight::kTileBlockBytes, kCacheLine);
  const Range lines = share(kBlockLines, 1, group, Weight::kBlockGroups);
  PACKLANE_UNROLL
  for (size_t line = lines.first; line < lines.last; ++line) {
    __builtin_prefetch(block + kFarBytes + line * kCacheLine, 0, 2);
    __builtin_prefetch(block + kNearBytes + line * kCacheLine);
  }
}

/// Flattened, because GCC keeps a group in memory across a prefetch if a lambda that refers to it
/// is inlined late. That makes the loop up to five times slower.
template <class Format>
__attribute__((flatten)) void packed_matvec(const TiledWeight<Format>& weight,
                                            const ByteActivations* activations,
                                            const Output& output, Range rows) {
  using Group = typename Format::Group;
  using Form = MatvecForm<Group>;
  using Weight = TiledWeight<Format>;
  const uint8_t* bytes = weight.tile(rows.first / kTileRows);
  for (size_t row = rows.first; row < rows.last; row += kTileRows) {
    const ByteActivations* x = activations;
    Floats totals[1] = {};
    for (const uint8_t* end = bytes + weight.tile_bytes; bytes != end;
         bytes += Weight::kTileBlockBytes) {
      PACKLANE_UNROLL
      for (size_t group = 0; group < Weight::kBlockGroups; ++group) {
        fetch_ahead_of<Weight>(bytes, group);
        add_group<Group, Form, 1, 1>(FreshGroup<Group, Form>{weight.unpack(bytes, group)}, x++,
                                     totals);
        keep_in_register(totals[0]);
      }
    }
    output.write(0, row, totals[0]);
  }
}

}  // namespace packlane::kernels
