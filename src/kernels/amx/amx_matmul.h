// Many tokens times a weight on the tile unit. A panel of rows is decoded to bf16 in the L1 cache,
// a stretch of columns at a time and with its scales multiplied in, so the sums need no work for
// each group. A token's sums do not depend on the tokens beside it.
//
// Activations are bf16, in blocks of 16 tokens or a last one of fewer quads: [groups][tokens][32].
#pragma once

#include "kernels/amx/tile_unit.h"
#include "kernels/matmul/format_entries.h"

namespace packlane::kernels {

inline constexpr size_t kAmxStretchGroups = 8;
inline constexpr size_t kAmxBatchTokens = 128;
static_assert(kAmxSteps == kGroupSize && kPanelVectors == 2);

using Stretch = RightTile[kAmxStretchGroups][kPanelVectors];

/// Where one block of tokens lies among the prepared activations.
struct TokenBlock {
  TokenBlock(size_t first_token, size_t tokens, size_t columns)
      : start(first_token * columns * sizeof(uint16_t)),
        group_bytes(smaller(kAmxRows, divide_up(tokens - first_token, kQuadTokens) * kQuadTokens) *
                    kLeftRowBytes) {}

  [[nodiscard]] size_t offset_of(size_t group) const { return start + group * group_bytes; }

  size_t start;
  size_t group_bytes;
};

/// Decodes `groups` of the panel at `row`, whose weight has `rows` rows.
using StretchDecoder = void(const uint8_t* weight, size_t rows, size_t columns, size_t row,
                            Range groups, Stretch& out);

template <class Format>
void decode_packed_stretch(const uint8_t* bytes, size_t rows, size_t columns, size_t row,
                           Range groups, Stretch& out) {
  using Group = typename Format::Group;
  using Weight = TiledWeight<Format>;
  constexpr size_t kVectorTiles = kWideLanes / kTileRows;
  const Weight weight(bytes, rows, columns);
  const size_t start = groups.first / Weight::kBlockGroups * Weight::kTileBlockBytes;
  for (size_t vector = 0; vector < kPanelVectors; ++vector) {
    // A last panel of fewer tiles decodes its last one again.
    const size_t tile = row / kTileRows + vector * kVectorTiles;
    const uint8_t* low = weight.tile(smaller(tile, weight.tiles - 1)) + start;
    const uint8_t* high = weight.tile(smaller(tile + kVectorTiles - 1, weight.tiles - 1)) + start;
    PACKLANE_KEEP_LOOP
    for (size_t i = 0; i < groups.last - groups.first; ++i) {
      constexpr size_t kGroupBytes = Weight::kTileBlockBytes / Weight::kBlockGroups;
      constexpr Range kLines = {0, divide_up(kGroupBytes, kCacheLine)};
      fetch_lines<kIntoL2>(low + (kAmxStretchGroups + i) * kGroupBytes, kLines);
      fetch_lines<kIntoL2>(high + (kAmxStretchGroups + i) * kGroupBytes, kLines);
      const size_t block = i / Weight::kBlockGroups * Weight::kTileBlockBytes;
#ifdef __AVX512F__
      const auto group = unpack_pair(weight, low + block, high + block, i % Weight::kBlockGroups);
#else
      const auto group = Format::unpack(weight.block_at(low + block), i % Weight::kBlockGroups);
#endif
      PACKLANE_UNROLL
      for (size_t j = 0; j < kGroupVectors; ++j) {
        const size_t part = j * Group::kParts / kGroupVectors;
        const WideFloats scale = with_usual_nans(group.scale[part]);
        WideFloats offset = scale * static_cast<float>(-Group::kZero);
        if constexpr (Group::kHasOffset) {
          offset =
              with_usual_nans(Group::kZero == 0 ? group.offset[part] : group.offset[part] + offset);
        }
        const auto value = [&](size_t byte) {
          return multiply_add(to_floats(unsigned_byte(group.codes[j], byte)), scale, offset);
        };
        out[i][vector].pairs[2 * j] = bf16_pairs(value(0), value(1));
        out[i][vector].pairs[2 * j + 1] = bf16_pairs(value(2), value(3));
      }
    }
  }
}

/// The rows of a BF16 weight only have to become lanes.
inline void transpose_bf16_stretch(const uint8_t* weight, size_t rows, size_t columns, size_t row,
                                   Range groups, Stretch& out) {
  for (size_t first = 0; first < kPanelRows; first += kLanes) {
    for (size_t pair = 0; pair < (groups.last - groups.first) * kAmxRows; pair += kLanes) {
      Floats square[kLanes];
      PACKLANE_UNROLL
      for (size_t i = 0; i < kLanes; ++i) {
        const size_t element =
            smaller(row + first + i, rows - 1) * columns + groups.first * kGroupSize + 2 * pair;
        square[i] = load<Floats>(weight + element * sizeof(uint16_t));
      }
      transpose(square);
      RightTile& tile = out[pair / kAmxRows][first / kWideLanes];
      PACKLANE_UNROLL
      for (size_t i = 0; i < kLanes; ++i) {
        store(reinterpret_cast<float*>(&tile.pairs[pair % kAmxRows + i]) + first % kWideLanes,
              square[i]);
      }
    }
  }
}

/// Adds a stretch's products with one block of tokens, or with two, to their sums.
template <bool kHasTwo>
PACKLANE_INLINE void multiply_blocks(TileUnit& unit, const Stretch& stretch, Range groups,
                                     const uint8_t* x, const TokenBlock& first,
                                     const TokenBlock& second, WideFloats (*sums)[kPanelVectors]) {
  constexpr size_t kStride = sizeof(*sums);
  unit.load<0>(&sums[0][0], kStride);
  unit.load<1>(&sums[0][1], kStride);
  if constexpr (kHasTwo) {
    unit.load<2>(&sums[kAmxRows][0], kStride);
    unit.load<3>(&sums[kAmxRows][1], kStride);
  }
  for (size_t group = groups.first; group < groups.last; ++group) {
    unit.load<4>(x + first.offset_of(group), kLeftRowBytes);
    unit.load<6>(&stretch[group - groups.first][0], sizeof(WideWords));
    unit.multiply_add<0, 4, 6>();
    unit.load<7>(&stretch[group - groups.first][1], sizeof(WideWords));
    unit.multiply_add<1, 4, 7>();
    if constexpr (kHasTwo) {
      unit.load<5>(x + second.offset_of(group), kLeftRowBytes);
      unit.multiply_add<2, 5, 6>();
      unit.multiply_add<3, 5, 7>();
    }
  }
  unit.store<0>(&sums[0][0], kStride);
  unit.store<1>(&sums[0][1], kStride);
  if constexpr (kHasTwo) {
    unit.store<2>(&sums[kAmxRows][0], kStride);
    unit.store<3>(&sums[kAmxRows][1], kStride);
  }
}

/// All the tokens of a batch times the panel at `row`.
__attribute__((noinline)) inline void multiply_amx_panel(StretchDecoder* decode,
                                                         const uint8_t* weight,
                                                         const void* activations, size_t columns,
                                                         size_t tokens, const Output& output,
                                                         size_t row) {
  const auto* x = static_cast<const uint8_t*>(activations);
  TileUnit unit;
  Stretch stretch;
  for (size_t start = 0; start < tokens; start += kAmxBatchTokens) {
    const size_t end = smaller(start + kAmxBatchTokens, tokens);
    alignas(kCacheLine) WideFloats sums[kAmxBatchTokens][kPanelVectors];
    __builtin_memset(sums, 0, divide_up(end - start, kAmxRows) * kAmxRows * sizeof(*sums));
    for (size_t group = 0; group < columns / kGroupSize; group += kAmxStretchGroups) {
      const Range groups = {group, smaller(group + kAmxStretchGroups, columns / kGroupSize)};
      decode(weight, output.rows, columns, row, groups, stretch);
      for (size_t token = start; token < end; token += 2 * kAmxRows) {
        const TokenBlock first(token, tokens, columns);
        if (token + kAmxRows < end) {
          multiply_blocks<true>(unit, stretch, groups, x, first,
                                {token + kAmxRows, tokens, columns}, sums + (token - start));
        } else {
          multiply_blocks<false>(unit, stretch, groups, x, first, first, sums + (token - start));
        }
      }
    }
    for (size_t token = start; token < end; ++token) {
      output.write_panel(token, row, sums[token - start]);
    }
  }
}

/// The part of a FormatTable that is the same for every format.
struct AmxActivations {
  __attribute__((noinline)) static void prepare_token(const InputRow& row, size_t columns,
                                                      void* activations, size_t token,
                                                      size_t tokens) {
    const TokenBlock block(token / kAmxRows * kAmxRows, tokens, columns);
    uint8_t* own = static_cast<uint8_t*>(activations) + token % kAmxRows * kLeftRowBytes;
    for (size_t column = 0; column < columns; column += kLanes) {
      store_shorts(
          own + block.offset_of(column / kGroupSize) + column % kGroupSize * sizeof(uint16_t),
          bf16_bits(with_usual_nans(row.vector_at(column))) >> 16);
    }
  }

  /// A single token must get the bits that it would in a batch, so it is a batch too.
  static void prepare_row(const InputRow& row, size_t columns, void* activations) {
    prepare_token(row, columns, activations, 0, 1);
  }
};

template <StretchDecoder* kDecode>
struct AmxKernels : AmxActivations {
  static void matmul(const uint8_t* weight, const void* activations, size_t columns, size_t tokens,
                     const Output& output, Range rows) {
    for (size_t row = rows.first; row < rows.last; row += kPanelRows) {
      multiply_amx_panel(kDecode, weight, activations, columns, tokens, output, row);
    }
  }

  static void matvec(const uint8_t* weight, const void* activations, size_t columns,
                     const Output& output, Range rows) {
    matmul(weight, activations, columns, 1, output, rows);
  }

  static void run(const Matmul& call, size_t group, size_t groups) {
    request_tiles();
    const Product& product = call.product;
    matmul(product.weight, product.activations, product.columns, valid_rows(call.tokens),
           {product.output}, share(product.output.rows, kPanelRows, group, groups, product.shares));
  }
};

}  // namespace packlane::kernels
