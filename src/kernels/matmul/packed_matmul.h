// Many tokens times a packed weight. Bound by arithmetic, so a panel of rows is unpacked into the
// L1 cache once, a stretch of columns at a time, and then meets a whole batch of tokens.
//
// Activations are laid out [tokens / 4][groups][4].
#pragma once

#include "kernels/matmul/products.h"

namespace packlane::kernels {

inline constexpr size_t kPanelTiles = kPanelRows / kTileRows;
inline constexpr size_t kPanelVectors = kPanelRows / kWideLanes;
inline constexpr size_t kStretchGroups = 16;
inline constexpr size_t kBatchTokens = 256;

using QuadTotals = WideFloats[kQuadTokens * kPanelVectors];

__attribute__((noinline)) inline void write_totals(const QuadTotals* totals, Range tokens,
                                                   const Output& stored_output, size_t row) {
  const Output output = stored_output;
  for (size_t i = 0; i < tokens.last - tokens.first; ++i) {
    output.write_panel(tokens.first + i, row,
                       totals[i / kQuadTokens] + i % kQuadTokens * kPanelVectors);
  }
}

/// Fetches the next stretch of a panel's tiles a little with each group. In a burst, the fetches
/// would wait for each other, and memory would rest while a few tokens are multiplied.
struct StretchFetch {
  PACKLANE_INLINE void advance() {
    for (size_t line = 0; next < end && line < lines_at_once; ++line, next += kCacheLine) {
      PACKLANE_UNROLL
      for (size_t tile = 0; tile < kPanelTiles; ++tile) {
        __builtin_prefetch(next + tile * tile_bytes, 0, 2);
      }
    }
  }

  const uint8_t* next;
  const uint8_t* end;
  size_t tile_bytes;
  size_t lines_at_once;
};

/// One unpacked group of a panel, as `add_group` reads it.
template <class Group, class Form>
class alignas(kCacheLine) PanelGroup {
 public:
  PACKLANE_INLINE void set_tile(size_t tile, const Group& group) {
    PACKLANE_UNROLL
    for (size_t step = 0; step < Form::kGroupSteps; ++step) {
      codes_[step][tile] = Form::weights_for(group.codes, step);
    }
    PACKLANE_UNROLL
    for (size_t part = 0; part < Group::kParts; ++part) {
      factors_[part][tile] = group.scale[part];
      if constexpr (Group::kHasOffset) {
        factors_[Group::kParts + part][tile] = group.offset[part];
      }
    }
  }

  PACKLANE_INLINE WideWords codes(size_t vector, size_t step) const {
    auto words = load<WideWords>(&codes_[step][vector * kVectorTiles]);
    keep_in_register(words);
    return words;
  }

  PACKLANE_INLINE WideFloats scale(size_t vector, size_t part) const {
    return load<WideFloats>(&factors_[part][vector * kVectorTiles]);
  }

  PACKLANE_INLINE WideFloats offset(size_t vector, size_t part) const {
    return scale(vector, Group::kParts + part);
  }

 private:
  static constexpr size_t kVectorTiles = kWideLanes / kLanes;

  Words codes_[Form::kGroupSteps][kPanelTiles];
  Floats factors_[Group::kParts * (Group::kHasOffset ? 2 : 1)][kPanelTiles];
};

template <class Format>
class PackedMatmul {
  using Group = typename Format::Group;
  using Form = MatmulForm<Group>;
  using Weight = TiledWeight<Format>;
  using Unpacked = PanelGroup<Group, Form>;

 public:
  using Activations = typename Form::Activations;

  /// The panel that starts at `row`, with tokens that start a quad.
  static void run(const Weight& weight, const Activations* x, Range tokens, const Output& output,
                  size_t row) {
    for (size_t token = tokens.first; token < tokens.last; token += kBatchTokens) {
      const size_t batch = smaller(kBatchTokens, tokens.last - token);
      QuadTotals totals[kBatchTokens / kQuadTokens];
      multiply_panel(weight, row / kTileRows, x + token * weight.groups, batch, totals);
      write_totals(totals, {token, token + batch}, output, row);
    }
  }

 private:
  static void multiply_panel(const Weight& weight, size_t first_tile, const Activations* x,
                             size_t tokens, QuadTotals* totals) {
    const size_t quads = divide_up(tokens, kQuadTokens);
    constexpr size_t kGroupBytes = Weight::kTileBlockBytes / Weight::kBlockGroups;
    Unpacked stretch[kStretchGroups];
    for (size_t first = 0; first < weight.groups; first += kStretchGroups) {
      const size_t count = smaller(kStretchGroups, weight.groups - first);
      for (size_t tile = 0; tile < kPanelTiles; ++tile) {
        // A last panel of fewer tiles computes its last one again.
        const uint8_t* bytes = weight.tile(smaller(first_tile + tile, weight.tiles - 1));
        unpack_stretch(weight, bytes + first * kGroupBytes, count, tile, stretch);
      }
      const uint8_t* next = first + count < weight.groups
                                ? weight.tile(first_tile) + (first + count) * kGroupBytes
                                : weight.tile(first_tile + kPanelTiles);
      StretchFetch fetch = {next, next + kStretchGroups * kGroupBytes, weight.tile_bytes,
                            divide_up(kStretchGroups * kGroupBytes, quads * count * kCacheLine)};
      for (size_t quad = 0; quad < quads; ++quad) {
        const auto multiply =
            tokens - quad * kQuadTokens <= 2 ? multiply_quad<2> : multiply_quad<kQuadTokens>;
        multiply(stretch, count, x + (quad * weight.groups + first) * kQuadTokens,
                 weight.groups * kQuadTokens, first == 0, totals[quad], fetch);
      }
    }
  }

  __attribute__((noinline)) static void unpack_stretch(const Weight& weight, const uint8_t* bytes,
                                                       size_t groups, size_t tile, Unpacked* out) {
    for (const Unpacked* end = out + groups; out != end; bytes += Weight::kTileBlockBytes) {
      const auto block = weight.block_at(bytes);
      for_each_group<Format>([&](size_t index) __attribute__((always_inline)) {
        (out++)->set_tile(tile, Format::unpack(block, index));
      });
    }
  }

  /// The first `kTokens` tokens of a quad.
  template <size_t kTokens>
  __attribute__((noinline)) static void multiply_quad(const Unpacked* group, size_t count,
                                                      const Activations* x, size_t quad_stride,
                                                      bool is_first, QuadTotals& stored,
                                                      StretchFetch& stored_fetch) {
    StretchFetch fetch = stored_fetch;
    WideFloats totals[kTokens * kPanelVectors];
    PACKLANE_UNROLL
    for (size_t i = 0; i < kTokens * kPanelVectors; ++i) {
      totals[i] = is_first ? WideFloats{} : stored[i];
    }
    for (const Unpacked* end = group + count; group != end; ++group, x += kQuadTokens) {
      PACKLANE_UNROLL
      for (size_t line = 0; line < kQuadTokens * sizeof(Activations); line += kCacheLine) {
        __builtin_prefetch(reinterpret_cast<const uint8_t*>(x + quad_stride) + line);
      }
      fetch.advance();
      add_group<Group, Form, kTokens, kPanelVectors>(*group, x, totals);
    }
    PACKLANE_UNROLL
    for (size_t i = 0; i < kTokens * kPanelVectors; ++i) {
      stored[i] = totals[i];
    }
    stored_fetch.next = fetch.next;
  }
};

}  // namespace packlane::kernels
