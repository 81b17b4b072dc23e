// The entry points' work for a block-quantized format in the kernel-feed order.
#pragma once

#include "kernels/packed_matmul.h"
#include "kernels/packed_matvec.h"

namespace packlane::kernels {

template <class Format>
struct PackedKernels {
  using Group = typename Format::Group;
  using BatchActivations = typename PackedMatmul<Format>::Activations;

  static void prepare_row(const InputRow& row, size_t columns, void* activations) {
    quantize_row(row, columns, static_cast<ByteActivations*>(activations), 1);
  }

  static void prepare_token(const InputRow& row, size_t columns, void* activations, size_t token) {
    const size_t quad_start = token / kQuadTokens * kQuadTokens * (columns / kGroupSize);
    auto* first = static_cast<BatchActivations*>(activations) + quad_start + token % kQuadTokens;
    quantize_row(row, columns, first, kQuadTokens);
  }

  static void matvec(const uint8_t* weight, const void* activations, size_t columns,
                     const Output& output, Range rows) {
    packed_matvec<Format>(weight, static_cast<const ByteActivations*>(activations), columns, output,
                          rows);
  }

  static void matmul(const uint8_t* weight, const void* activations, size_t columns, size_t tokens,
                     const Output& output, Range rows) {
    PackedMatmul<Format>::run(weight, static_cast<const BatchActivations*>(activations), columns,
                              tokens, output, rows);
  }

  static void decode_row(const uint8_t* table, size_t row, size_t columns, float* y) {
    constexpr size_t kTileBlockBytes = Format::kBlockBytes * kTileRows;
    const size_t blocks = columns / Format::kBlockElements;
    const size_t lane = row % kTileRows;
    table += row / kTileRows * blocks * kTileBlockBytes;
    for (size_t block = 0; block < blocks; ++block, table += kTileBlockBytes) {
      for (size_t index = 0; index < Format::kBlockElements / kGroupSize; ++index) {
        const Group group = Format::unpack(TileBlock(table), index);
        for (size_t i = 0; i < kGroupSize; ++i) {
          const auto byte = static_cast<uint8_t>(group.codes[i / 4][lane] >> (8 * (i % 4)));
          const size_t part = i * Group::kParts / kGroupSize;
          const float scaled = group.scale[part][lane] * static_cast<float>(bits_as<int8_t>(byte));
          *y++ = Group::kSigned ? scaled : scaled + group.offset[part][lane];
        }
      }
    }
  }
};

}  // namespace packlane::kernels
