// One token, or a few, times a packed weight. Bound by memory, of which a core gets more from two
// forward streams than from one. A group goes straight from its unpacking to its products.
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
  const Range lines = share(kBlockLines, 1, group, Weight::kBlockGroups);
  constexpr size_t kFurtherBytes = 3 * kNearBytes / 2;
  if constexpr (kLoopsOverGroups<Format>) {
    constexpr size_t kGroupBytes = Weight::kTileBlockBytes / Weight::kBlockGroups;
    fetch_lines<kIntoL1>(block + group * kGroupBytes + kFurtherBytes,
                         {0, divide_up(kGroupBytes, kCacheLine)});
  } else if constexpr (kWideLanes > kLanes) {
    fetch_lines<kIntoL2>(block + kFarBytes, lines);
    fetch_lines<kIntoL1>(block + kNearBytes, lines);
  } else {
    fetch_lines<kIntoL1>(block + (Weight::kBlockGroups == 1 ? kNearBytes : kFurtherBytes), lines);
  }
}

/// A range of rows as two halves, whose tiles are multiplied in pairs. Of an odd number of tiles,
/// the middle one is in both halves.
struct RowHalves {
  PACKLANE_INLINE explicit RowHalves(Range rows)
      : low_tile(rows.first / kTileRows),
        pairs(divide_up(rows.last - rows.first, 2 * kTileRows)),
        high_tile(divide_up(rows.last, kTileRows) - pairs) {}

  __attribute__((noinline)) void write(const Output& output, size_t token, size_t pair, Floats low,
                                       Floats high) const {
    // A gate reads what it overwrites, so no row may be written twice.
    if (low_tile + pair < high_tile) {
      output.write(token, (low_tile + pair) * kTileRows, low);
    }
    output.write(token, (high_tile + pair) * kTileRows, high);
  }

  size_t low_tile;
  size_t pairs;
  size_t high_tile;
};

/// Where a tile's products stand. The activations are laid out [groups][tokens].
template <class Format, size_t kTokens>
struct TileStream {
  using Group = typename Format::Group;
  using Form = MatvecForm<Group>;
  using Weight = TiledWeight<Format>;

  /// GCC keeps the words that a block's groups share. Where that leaves too few of 16 registers
  /// for the sums, each group reads its words anew.
  static constexpr bool kRereads = kVectorRegisters <= 16 && (requires {
                                     Format::kSharesManyWords;
                                   } || (kTokens > 1 && Group::kParts > 1));

  PACKLANE_INLINE void add_block(const Weight& weight) {
    const auto block = weight.block_at(bytes);
    const uint8_t* ahead = bytes;
    for_each_group<Format>([&](size_t group) __attribute__((always_inline)) {
      if constexpr (kRereads) {
        __asm__ volatile("" : : : "memory");
      }
      if constexpr (Weight::kBlockGroups > 1 && !kLoopsOverGroups<Format>) {
        // GCC would move all of a block's fetches to its start, where they wait for each other.
        // That halves the rate of Q6_K.
        wait_for(totals[0], ahead);
      }
      fetch_ahead_of<Format>(ahead, group);
      add_group<Group, Form, kTokens, 1>(FreshGroup<Group, Form>{Format::unpack(block, group)}, x,
                                         totals);
      x += kTokens;
      PACKLANE_UNROLL
      for (Floats& total : totals) {
        keep_in_register(total);
      }
    });
    bytes += Weight::kTileBlockBytes;
  }

  const uint8_t* bytes;
  const typename Form::Activations* x;
  Floats totals[kTokens];
};

/// Flattened, because GCC keeps a group in memory across a prefetch if a lambda that refers to it
/// is inlined late. That makes the loop up to five times slower.
template <size_t kTokens, class Format, class Activations>
__attribute__((noinline, flatten)) void packed_matvec(const TiledWeight<Format>& weight,
                                                      const Activations* activations,
                                                      const Output& output, Range rows) {
  const RowHalves halves(rows);
  for (size_t pair = 0; pair < halves.pairs; ++pair) {
    TileStream<Format, kTokens> current = {weight.tile(halves.low_tile + pair), activations, {}};
    TileStream<Format, kTokens> waiting = {weight.tile(halves.high_tile + pair), activations, {}};
    for (const Activations* end = activations + weight.groups * kTokens; current.x != end;) {
      current.add_block(weight);
      if constexpr (Format::kBlockElements == kGroupSize && kTokens == 1) {
        waiting.add_block(weight);
      } else {
        // The streams change places, so that the loop holds one block's code.
        const auto advanced = current;
        current = waiting;
        waiting = advanced;
      }
    }
    PACKLANE_UNROLL
    for (size_t token = 0; token < kTokens; ++token) {
      halves.write(output, token, pair, current.totals[token], waiting.totals[token]);
    }
  }
}

}  // namespace packlane::kernels
