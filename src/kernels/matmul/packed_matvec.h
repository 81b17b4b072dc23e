// One token times a packed weight. Bound by memory, of which a core gets more from two forward
// streams than from one.
#pragma once

#include "kernels/matmul/products.h"

namespace packlane::kernels {

/// How far ahead a line is fetched into the L2 cache, and then into L1.
inline constexpr size_t kFarBytes = 8192;
inline constexpr size_t kNearBytes = 1024;
/// The localities of `__builtin_prefetch`.
inline constexpr int kIntoL2 = 2;
inline constexpr int kIntoL1 = 3;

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

template <int kLocality>
PACKLANE_INLINE void fetch_lines(const uint8_t* bytes, Range lines) {
  PACKLANE_UNROLL
  for (size_t line = lines.first; line < lines.last; ++line) {
    __builtin_prefetch(bytes + line * kCacheLine, 0, kLocality);
  }
}

/// Fetches the lines ahead of one group's part of a block. The ways are the fastest measured on
/// Zen 4 for AVX-512, and on Zen 3 for narrower vectors.
template <class Format>
PACKLANE_INLINE void fetch_ahead_of(const uint8_t* block, size_t group) {
  using Weight = TiledWeight<Format>;
  constexpr size_t kBlockLines = divide_up(Weight::kTileBlockBytes, kCacheLine);
  constexpr size_t kLongBlockLines = 24;
  const Range lines = share(kBlockLines, 1, group, Weight::kBlockGroups);
  if constexpr (kWideLanes > kLanes) {
    fetch_lines<kIntoL2>(block + kFarBytes, lines);
    fetch_lines<kIntoL1>(block + kNearBytes, lines);
  } else if constexpr (kLoopsOverGroups<Format>) {
    constexpr size_t kGroupBytes = Weight::kTileBlockBytes / Weight::kBlockGroups;
    fetch_lines<kIntoL1>(block + group * kGroupBytes + 3 * kNearBytes / 2,
                         {0, divide_up(kGroupBytes, kCacheLine)});
  } else if constexpr (kBlockLines < kLongBlockLines) {
    fetch_lines<kIntoL1>(block + kNearBytes, lines);
  } else if (group == 0) {
    fetch_lines<kIntoL1>(block + 2 * kNearBytes, {0, kBlockLines});
  }
}

/// A range of rows as two halves, whose tiles are multiplied in pairs. Of an odd number of tiles,
/// the middle one is in both halves.
struct RowHalves {
  PACKLANE_INLINE explicit RowHalves(Range rows)
      : low_tile(rows.first / kTileRows),
        pairs(divide_up(rows.last - rows.first, 2 * kTileRows)),
        high_tile(divide_up(rows.last, kTileRows) - pairs) {}

  PACKLANE_INLINE void write(const Output& output, size_t pair, Floats low, Floats high) const {
    // A gate reads what it overwrites, so no row may be written twice.
    if (low_tile + pair < high_tile) {
      output.write(0, (low_tile + pair) * kTileRows, low);
    }
    output.write(0, (high_tile + pair) * kTileRows, high);
  }

  size_t low_tile;
  size_t pairs;
  size_t high_tile;
};

/// Flattened, because GCC keeps a group in memory across a prefetch if a lambda that refers to it
/// is inlined late. That makes the loop up to five times slower.
template <class Format>
__attribute__((flatten)) void packed_matvec(const TiledWeight<Format>& weight,
                                            const ByteActivations* activations,
                                            const Output& output, Range rows) {
  using Group = typename Format::Group;
  using Form = MatvecForm<Group>;
  using Weight = TiledWeight<Format>;
  struct Stream {
    const uint8_t* block;
    const ByteActivations* x;
    Floats totals[1];
  };

  const RowHalves halves(rows);
  for (size_t pair = 0; pair < halves.pairs; ++pair) {
    // The streams change places after each block, so that the loop holds one block's code.
    Stream current = {weight.tile(halves.low_tile + pair), activations, {}};
    Stream waiting = {weight.tile(halves.high_tile + pair), activations, {}};
    for (const ByteActivations* end = activations + weight.groups; current.x != end;) {
      for_each_group<Format>([&](size_t group) __attribute__((always_inline)) {
        fetch_ahead_of<Format>(current.block, group);
        add_group<Group, Form, 1, 1>(FreshGroup<Group, Form>{weight.unpack(current.block, group)},
                                     current.x++, current.totals);
        keep_in_register(current.totals[0]);
      });
      const Stream advanced = {
          current.block + Weight::kTileBlockBytes, current.x, {current.totals[0]}};
      current = waiting;
      waiting = advanced;
    }
    halves.write(output, pair, current.totals[0], waiting.totals[0]);
  }
}

}  // namespace packlane::kernels
