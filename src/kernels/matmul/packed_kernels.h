// The entry points' work for a block-quantized format in the kernel-feed order.
#pragma once

#include "kernels/matmul/packed_matmul.h"
#include "kernels/matmul/packed_matvec.h"

#ifdef __AVX512F__
#include "kernels/matmul/packed_quad.h"
#include "kernels/matmul/paired_matvec.h"
#endif

namespace packlane::kernels {

template <class Format>
struct PackedKernels {
  using Group = typename Format::Group;
  using Weight = TiledWeight<Format>;
  using RowActivations = typename MatvecForm<Group>::Activations;
  using BatchActivations = typename PackedMatmul<Format>::Activations;
  static_assert(sizeof(RowActivations) <= prepared_row_bytes(false, kGroupSize));
  static_assert(kQuadTokens * sizeof(BatchActivations) <=
                prepared_rows_bytes(false, 1, kGroupSize));

  /// A batch up to this size is multiplied as in the matvec, and has the matvec's activations.
  /// Larger blocks take longer to unpack, and then leave too few registers for four tokens.
#if defined(__AVX2__) && !defined(__AVX512F__)
  static constexpr size_t kStreamedTokens = Weight::kBlockGroups == 1 ? 7 : 3;
#else
  static constexpr size_t kStreamedTokens = 0;
#endif

  static void prepare_row(const InputRow& row, size_t columns, void* activations) {
    quantize_row<Group, MatvecForm<Group>>(row, columns, static_cast<RowActivations*>(activations),
                                           1);
  }

  static void prepare_token(const InputRow& row, size_t columns, void* activations, size_t token,
                            size_t tokens) {
    if (tokens <= kStreamedTokens) {
      if (token < tokens) {
        auto* first = static_cast<RowActivations*>(activations) + token;
        quantize_row<Group, MatvecForm<Group>>(row, columns, first, tokens);
      }
      return;
    }
    const size_t quad_start = token / kQuadTokens * kQuadTokens * (columns / kGroupSize);
    auto* first = static_cast<BatchActivations*>(activations) + quad_start + token % kQuadTokens;
    quantize_row<Group, MatmulForm<Group>>(row, columns, first, kQuadTokens);
  }

  static void matvec(const uint8_t* weight, const void* activations, size_t columns,
                     const Output& output, Range rows) {
    const Weight tiled(weight, output.rows, columns);
    const auto* x = static_cast<const RowActivations*>(activations);
#ifdef __AVX512F__
    if constexpr (UnpacksPairs<Format>) {
      paired_matvec(tiled, x, output, rows);
      return;
    }
#endif
    packed_matvec<1>(tiled, x, output, rows);
  }

  /// A whole batch.
  template <size_t kTokens = 1>
  static void matmul(const uint8_t* weight, const void* activations, size_t columns, size_t tokens,
                     const Output& output, Range rows) {
    if constexpr (kTokens > kStreamedTokens) {
      for (size_t row = rows.first; row < rows.last; row += kPanelRows) {
        multiply_panel(weight, activations, columns, {0, tokens}, output, row);
      }
    } else if (tokens > kTokens) {
      matmul<kTokens + 1>(weight, activations, columns, tokens, output, rows);
    } else {
      packed_matvec<kTokens>(Weight(weight, output.rows, columns),
                             static_cast<const RowActivations*>(activations), output, rows);
    }
  }

  /// Some of the quads of a batch of more than `kStreamedTokens`.
  static void multiply_panel(const uint8_t* weight, const void* activations, size_t columns,
                             Range tokens, const Output& output, size_t row) {
    const Weight tiled(weight, output.rows, columns);
    const auto* x = static_cast<const BatchActivations*>(activations);
#ifdef __AVX512F__
    if (tokens.last - tokens.first <= PackedQuad<Format>::kMaxTokens) {
      PackedQuad<Format>::run(tiled, x, tokens, output, row);
      return;
    }
#endif
    PackedMatmul<Format>::run(tiled, x, tokens, output, row);
  }

  static void decode_row(const uint8_t* table, size_t rows, size_t columns, size_t row, float* y) {
    const Weight weight(table, rows, columns);
    const size_t lane = row % kTileRows;
    const uint8_t* bytes = weight.tile(row / kTileRows);
    for (size_t index = 0; index < weight.groups; ++index) {
      const uint8_t* block = bytes + index / Weight::kBlockGroups * Weight::kTileBlockBytes;
      const Group group = Format::unpack(weight.block_at(block), index % Weight::kBlockGroups);
      for (size_t i = 0; i < kGroupSize; ++i) {
        const auto code = static_cast<uint8_t>(group.codes[i / 4][lane] >> (8 * (i % 4)));
        const size_t part = i * Group::kParts / kGroupSize;
        const float scale = group.scale[part][lane];
        if constexpr (requires { Format::kZeroPointByte; }) {
          // The offset of such a format is a rounded product, and the zero point is exact.
          *y++ =
              scale * static_cast<float>(code - block[Format::kZeroPointByte * kTileRows + lane]);
        } else {
          const float scaled = scale * static_cast<float>(code - Group::kZero);
          *y++ = Group::kHasOffset ? scaled + group.offset[part][lane] : scaled;
        }
      }
    }
  }
};

}  // namespace packlane::kernels
