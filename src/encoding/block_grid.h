// A tensor seen as rows of blocks, and moving its bytes from one block order to another.
#pragma once

#include <cstddef>
#include <functional>
#include <span>

#include "packlane/encoding/block_order.h"

namespace packlane {

/// All leading axes count as rows. A tensor whose blocks run across rows is one long row.
struct BlockGrid {
  BlockGrid(const Shape& shape, const TensorEncoding& encoding);

  /// With the zero rows that fill a last tile.
  [[nodiscard]] int64_t stored_rows(BlockOrder order) const;
  /// How many blocks lie between one tile of rows and the next, and between neighbours in a row.
  [[nodiscard]] std::vector<int64_t> strides(BlockOrder order) const;

  int64_t rows = 1;
  int64_t blocks_per_row = 1;
};

/// How many bytes of a field the rows of a tile have in turn.
int64_t interleaved_unit(BlockField field, BlockOrder order);

/// Stored bytes with what is needed to find a block in them.
struct StoredBlocks {
  std::span<const std::byte> bytes;
  BlockGrid grid;
  const TensorEncoding& encoding;
  BlockOrder order;
};

/// Copies `count` rows from `first` to `out`, row-major.
void copy_rows(const StoredBlocks& source, int64_t first, int64_t count, std::byte* out);

using ByteSink = std::function<void(std::span<const std::byte>)>;

/// Gives `sink` the tensor in another order, a small piece at a time. Bytes that are already in
/// that order are passed on as they are.
void reorder(const StoredBlocks& source, BlockOrder order, const ByteSink& sink);

}  // namespace packlane
