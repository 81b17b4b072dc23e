// The entry points' work for a block-quantized format in the kernel-feed order.
#pragma once

#include "kernels/matmul/packed_matmul.h"
#include "kernels/matmul/packed_matvec.h"

#ifdef __AVX512F__
#include "kernels/matmul/packed_quad.h"
#include "kernels/matmul/paired_matvec.h"
#elif defined(__AVX2__)
#include "kernels/matmul/packed_few.h"
#endif

namespace packlane::kernels {

template <class Format>
struct PackedKernels {
  using Group = typename Format::Group;
  using Weight = TiledWeight<Format>;
  using BatchActivations = typename PackedMatmul<Format>::Activations;
  static_assert(sizeof(ByteActivations) == prepared_row_bytes(false, kGroupSize));
  static_assert(kQuadTokens * sizeof(BatchActivations) <=
                prepared_rows_bytes(false, 1, kGroupSize));

  static void prepare_row(const InputRow& row, size_t columns, void* activations) {
    quantize_row<Group>(row, columns, static_cast<ByteActivations*>(activations), 1);
  }

  static void prepare_token(const InputRow& row, size_t columns, void* activations, size_t token,
                            size_t /*tokens*/) {
    const size_t quad_start = token / kQuadTokens * kQuadTokens * (columns / kGroupSize);
    auto* first = static_cast<BatchActivations*>(activations) + quad_start + token % kQuadTokens;
    quantize_row<Group>(row, columns, first, kQuadTokens);
  }

  static void matvec(const uint8_t* weight, const void* activations, size_t columns,
                     const Output& output, Range rows) {
    const Weight tiled(weight, output.rows, columns);
    const auto* x = static_cast<const ByteActivations*>(activations);
#ifdef __AVX512F__
    if constexpr (UnpacksPairs<Format>) {
      paired_matvec(tiled, x, output, rows);
      return;
    }
#endif
    packed_matvec(tiled, x, output, rows);
  }

  static void multiply_panel(const uint8_t* weight, const void* activations, size_t columns,
                             Range tokens, const Output& output, size_t row) {
    const Weight tiled(weight, output.rows, columns);
    const auto* x = static_cast<const BatchActivations*>(activations);
#ifdef __AVX512F__
    if (tokens.last - tokens.first <= PackedQuad<Format>::kMaxTokens) {
      PackedQuad<Format>::run(tiled, x, tokens, output, row);
      return;
    }
#elif defined(__AVX2__)
    if (tokens.last - tokens.first <= 2) {
      multiply_few<Format, 2>(tiled, x, tokens, output, row);
      return;
    }
    // Larger blocks take longer to unpack, and then leave too few registers for four tokens.
    if constexpr (Weight::kBlockGroups == 1) {
      if (tokens.last - tokens.first <= kQuadTokens) {
        multiply_few<Format, kQuadTokens>(tiled, x, tokens, output, row);
        return;
      }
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
      const Group group = weight.unpack(block, index % Weight::kBlockGroups);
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
