// A few tokens times a packed weight, where a wide vector holds two tiles. A group goes straight
// from its unpacking to one quad of tokens. With narrower vectors that gains little over the
// matmul.
#pragma once

#include "kernels/matmul/packed_matmul.h"
#include "kernels/matmul/tile_pair.h"

namespace packlane::kernels {

template <class Format>
class PackedQuad {
  using Weight = TiledWeight<Format>;
  using Activations = typename PackedMatmul<Format>::Activations;
  /// The matvec's form is the faster one, if it can read a batch's activations.
  using Form =
      std::conditional_t<std::is_same_v<Activations, ByteActivations>,
                         MatvecForm<typename Format::Group>, MatmulForm<typename Format::Group>>;

 public:
  /// With more, unpacking a panel once for them all is faster.
  static constexpr size_t kMaxTokens = 2 * kQuadTokens;

  /// As PackedMatmul::run.
  static void run(const Weight& weight, const Activations* x, Range tokens, const Output& output,
                  size_t row) {
    const size_t quads = divide_up(tokens.last - tokens.first, kQuadTokens);
    QuadTotals totals[kMaxTokens / kQuadTokens];
    for (size_t vector = 0; vector < kPanelVectors; ++vector) {
      for (size_t quad = 0; quad < quads; ++quad) {
        const size_t first = tokens.first + quad * kQuadTokens;
        const auto multiply =
            tokens.last - first <= 2 ? multiply_pair<2> : multiply_pair<kQuadTokens>;
        multiply(weight, row / kTileRows + 2 * vector, x + first * weight.groups,
                 totals[quad] + vector);
      }
    }
    write_totals(totals, tokens, output, row);
  }

 private:
  template <size_t kTokens>
  __attribute__((noinline, flatten)) static void multiply_pair(const Weight& weight,
                                                               size_t first_tile,
                                                               const Activations* x,
                                                               WideFloats* out) {
    constexpr size_t kPairLines = divide_up(2 * Weight::kTileBlockBytes, kCacheLine);
    // A last panel of fewer tiles computes its last one again.
    const uint8_t* low = weight.tile(smaller(first_tile, weight.tiles - 1));
    const uint8_t* high = weight.tile(smaller(first_tile + 1, weight.tiles - 1));
    // The next two tiles are fetched as one forward stream.
    const uint8_t* ahead = weight.tile(first_tile + 2);
    WideFloats totals[kTokens] = {};
    for (size_t block = 0; block != weight.tile_bytes; block += Weight::kTileBlockBytes) {
      PACKLANE_UNROLL
      for (size_t group = 0; group < Weight::kBlockGroups; ++group, x += kQuadTokens) {
        fetch_lines<kIntoL2>(ahead + 2 * block, share(kPairLines, 1, group, Weight::kBlockGroups));
        add_pair<Form>(weight, low + block, high + block, group, x, totals);
        PACKLANE_UNROLL
        for (WideFloats& total : totals) {
          keep_in_register(total);
        }
      }
    }
    PACKLANE_UNROLL
    for (size_t token = 0; token < kTokens; ++token) {
      out[token * kPanelVectors] = totals[token];
    }
  }
};

}  // namespace packlane::kernels
