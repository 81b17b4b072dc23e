// Many tokens times a packed weight. Bound by arithmetic, so a panel of 16 rows is unpacked into
// the L1 cache once, a stretch of columns at a time, and then meets a whole batch of tokens.
//
// Activations are laid out [tokens / 4][groups][4].
#pragma once

#include "kernels/activations.h"
#include "kernels/unpack.h"

namespace packlane::kernels {

inline constexpr size_t kPanelTiles = kPanelRows / kTileRows;
inline constexpr size_t kStretchGroups = 16;
inline constexpr size_t kBatchTokens = 128;

using QuadTotals = Floats[kQuadTokens][kPanelTiles];

/// One unpacked group of a panel, in the form that the inner loop multiplies.
template <class Group, bool kWidened = Group::kSigned>
struct PanelGroup {
  using Activations = ByteActivations;
  using Sums = Shorts;
  static constexpr size_t kSteps = kGroupVectors;
  static constexpr size_t kRunSteps = Group::run_vectors();

  PACKLANE_INLINE static Words weights_for(const Group& group, size_t step) {
    return group.codes[step];
  }
  PACKLANE_INLINE static Words codes_for(const Activations& x, size_t step) {
    return splat_word(x.codes + 4 * step);
  }
  PACKLANE_INLINE static Sums dot(Words weights, Words x) { return dot_byte_pairs(weights, x); }
  PACKLANE_INLINE static Ints finish(Sums sums) { return sum_short_pairs(sums); }
};

template <class Group>
struct PanelGroup<Group, true> {
  using Activations = ShortActivations;
  using Sums = Ints;
  static constexpr size_t kSteps = 2 * kGroupVectors;
  static constexpr size_t kRunSteps = kSteps / Group::kParts;

  PACKLANE_INLINE static Words weights_for(const Group& group, size_t step) {
    return step % 2 == 0 ? even_bytes(group.codes[step / 2]) : odd_bytes(group.codes[step / 2]);
  }
  PACKLANE_INLINE static Words codes_for(const Activations& x, size_t step) {
    return splat_word(x.codes[step % 2] + step / 2 * 2);
  }
  PACKLANE_INLINE static Sums dot(Words weights, Words x) { return dot_short_pairs(weights, x); }
  PACKLANE_INLINE static Ints finish(Sums sums) { return sums; }
};

template <class Format>
class PackedMatmul {
  using Group = typename Format::Group;
  using Form = PanelGroup<Group>;
  using Sums = typename Form::Sums;
  static constexpr size_t kBlockGroups = Format::kBlockElements / kGroupSize;
  static constexpr size_t kTileBlockBytes = Format::kBlockBytes * kTileRows;
  static constexpr size_t kPartSteps = Form::kSteps / Group::kParts;

 public:
  using Activations = typename Form::Activations;

  static void run(const uint8_t* weight, const Activations* x, size_t columns, size_t tokens,
                  const Output& output, Range rows) {
    const size_t groups = columns / kGroupSize;
    const size_t tile_bytes = columns / Format::kBlockElements * kTileBlockBytes;
    for (size_t token = 0; token < tokens; token += kBatchTokens) {
      const size_t batch = smaller(kBatchTokens, tokens - token);
      for (size_t row = rows.first; row < rows.last; row += kPanelRows) {
        // A last panel of one tile computes that tile twice.
        const size_t tiles = smaller(kPanelTiles, divide_up(rows.last - row, kTileRows));
        QuadTotals totals[kBatchTokens / kQuadTokens];
        multiply_panel(weight + row / kTileRows * tile_bytes, (tiles - 1) * tile_bytes,
                       x + token * groups, groups, divide_up(batch, kQuadTokens), totals);
        for (size_t i = 0; i < batch; ++i) {
          for (size_t tile = 0; tile < tiles; ++tile) {
            output.write(token + i, row + tile * kTileRows,
                         totals[i / kQuadTokens][i % kQuadTokens][tile]);
          }
        }
      }
    }
  }

 private:
  struct Unpacked {
    Words weights[Form::kSteps][kPanelTiles];
    Floats scale[kPanelTiles][Group::kParts];
    Floats offset[kPanelTiles][Group::kParts];
  };

  static void multiply_panel(const uint8_t* panel, size_t tile_stride, const Activations* x,
                             size_t groups, size_t quads, QuadTotals* totals) {
    for (size_t quad = 0; quad < quads; ++quad) {
      PACKLANE_UNROLL
      for (size_t i = 0; i < kQuadTokens * kPanelTiles; ++i) {
        totals[quad][i / kPanelTiles][i % kPanelTiles] = Floats{};
      }
    }
    Unpacked stretch[kStretchGroups];
    for (size_t first = 0; first < groups; first += kStretchGroups) {
      const size_t count = smaller(kStretchGroups, groups - first);
      for (size_t tile = 0; tile < kPanelTiles; ++tile) {
        const uint8_t* blocks = panel + tile * tile_stride + first / kBlockGroups * kTileBlockBytes;
        unpack_stretch(blocks, count / kBlockGroups, tile, stretch);
      }
      for (size_t quad = 0; quad < quads; ++quad) {
        multiply_quad(stretch, count, x + (quad * groups + first) * kQuadTokens, totals[quad]);
      }
    }
  }

  static void unpack_stretch(const uint8_t* bytes, size_t blocks, size_t tile, Unpacked* out) {
    for (size_t block = 0; block < blocks; ++block, bytes += kTileBlockBytes) {
      PACKLANE_UNROLL
      for (size_t index = 0; index < kBlockGroups; ++index, ++out) {
        const Group group = Format::unpack(TileBlock(bytes), index);
        PACKLANE_UNROLL
        for (size_t step = 0; step < Form::kSteps; ++step) {
          out->weights[step][tile] = Form::weights_for(group, step);
        }
        PACKLANE_UNROLL
        for (size_t part = 0; part < Group::kParts; ++part) {
          out->scale[tile][part] = group.scale[part];
          out->offset[tile][part] = group.offset[part];
        }
      }
    }
  }

  /// The integer products of 4 tokens with 16 rows, over the steps of one run.
  PACKLANE_INLINE static void sum_run(const Unpacked& group, const Activations* x, size_t first,
                                      Sums (&sums)[kQuadTokens][kPanelTiles]) {
    PACKLANE_UNROLL
    for (size_t step = first; step < first + Form::kRunSteps; ++step) {
      Words weights[kPanelTiles];
      PACKLANE_UNROLL
      for (size_t tile = 0; tile < kPanelTiles; ++tile) {
        weights[tile] = group.weights[step][tile];
        keep_in_register(weights[tile]);
      }
      PACKLANE_UNROLL
      for (size_t token = 0; token < kQuadTokens; ++token) {
        const Words codes = Form::codes_for(x[token], step);
        PACKLANE_UNROLL
        for (size_t tile = 0; tile < kPanelTiles; ++tile) {
          const Sums products = Form::dot(weights[tile], codes);
          sums[token][tile] = step == first ? products : sums[token][tile] + products;
          keep_in_register(sums[token][tile]);
        }
      }
    }
  }

  __attribute__((noinline)) static void multiply_quad(const Unpacked* group, size_t count,
                                                      const Activations* x, QuadTotals& totals) {
    for (const Unpacked* end = group + count; group != end; ++group, x += kQuadTokens) {
      Ints dots[kQuadTokens][kPanelTiles];
      PACKLANE_UNROLL
      for (size_t first = 0; first < Form::kSteps; first += Form::kRunSteps) {
        Sums sums[kQuadTokens][kPanelTiles];
        sum_run(*group, x, first, sums);
        const size_t part = first / kPartSteps;
        PACKLANE_UNROLL
        for (size_t i = 0; i < kQuadTokens * kPanelTiles; ++i) {
          const size_t token = i / kPanelTiles;
          const size_t tile = i % kPanelTiles;
          const Ints run = Form::finish(sums[token][tile]);
          dots[token][tile] = first % kPartSteps == 0 ? run : dots[token][tile] + run;
          if ((first + Form::kRunSteps) % kPartSteps == 0) {
            totals[token][tile] =
                add_part<Group>(totals[token][tile], dots[token][tile], group->scale[tile],
                                group->offset[tile], x[token].factors, part);
          }
        }
      }
    }
  }
};

}  // namespace packlane::kernels
