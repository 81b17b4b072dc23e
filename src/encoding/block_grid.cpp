#include "encoding/block_grid.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/text.h"

namespace packlane {
namespace {

/// A block among `lanes` interleaved ones that start at `offset`.
struct BlockPlace {
  int64_t offset;
  int64_t lane;
  int64_t lanes;
};

class BlockFinder {
 public:
  BlockFinder(const BlockGrid& grid, const TensorEncoding& encoding, BlockOrder order)
      : strides_(grid.strides(order)), lanes_(order.tile_rows()), size_(encoding.block_bytes()) {}

  [[nodiscard]] BlockPlace find(int64_t row, int64_t block) const {
    return {(row / lanes_ * strides_[0] + block * strides_[1]) * size_, row % lanes_, lanes_};
  }

 private:
  std::vector<int64_t> strides_;
  int64_t lanes_;
  int64_t size_;
};

template <size_t kUnit>
void copy_units(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step,
                int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_step, from + i * from_step, kUnit);
  }
}

void copy_block(const std::vector<BlockField>& fields, const std::byte* from, BlockPlace source,
                std::byte* to, BlockPlace target) {
  from += source.offset;
  to += target.offset;
  for (const auto [bytes, unit] : fields) {
    const std::byte* first_in = from + source.lane * unit;
    std::byte* first_out = to + target.lane * unit;
    // Copies of a size known here become single moves.
    if (unit == 4) {
      copy_units<4>(first_in, 4 * source.lanes, first_out, 4 * target.lanes, bytes / 4);
    } else if (unit == 2) {
      copy_units<2>(first_in, 2 * source.lanes, first_out, 2 * target.lanes, bytes / 2);
    } else {
      for (int64_t at = 0; at < bytes; at += unit) {
        std::memcpy(first_out + at * target.lanes, first_in + at * source.lanes, unit);
      }
    }
    from += bytes * source.lanes;
    to += bytes * target.lanes;
  }
}

struct GridWindow {
  int64_t first_row;
  int64_t first_block;
  BlockGrid grid;
};

/// Writes a window of the source to `out` as if it were a whole tensor in `order`.
void copy_window(const StoredBlocks& source, const GridWindow& window, BlockOrder order,
                 std::byte* out) {
  const BlockFinder from(source.grid, source.encoding, source.order);
  const BlockFinder to(window.grid, source.encoding, order);
  for (int64_t row = 0; row < window.grid.rows; ++row) {
    for (int64_t block = 0; block < window.grid.blocks_per_row; ++block) {
      copy_block(source.encoding.fields(), source.bytes.data(),
                 from.find(window.first_row + row, window.first_block + block), out,
                 to.find(row, block));
    }
  }
}

}  // namespace

BlockGrid::BlockGrid(const Shape& shape, const TensorEncoding& encoding) {
  const int64_t count = element_count(shape);
  if (encoding.divides_rows(shape)) {
    const int64_t columns = shape.empty() ? 1 : shape.back();
    rows = count / columns;
    blocks_per_row = columns / encoding.block_elements();
  } else if (encoding.trailer_bytes() > 0) {
    // With its scale outside the blocks, nothing ties a block to one row.
    blocks_per_row = divide_up(count, encoding.block_elements());
  } else if (!encoding.is_opaque()) {
    fail("the rows of shape ", shape, " do not divide into ", encoding.name(), " blocks of ",
         encoding.block_elements());
  }
}

int64_t BlockGrid::stored_rows(BlockOrder order) const {
  return round_up(rows, order.tile_rows());
}

std::vector<int64_t> BlockGrid::strides(BlockOrder order) const {
  if (order == BlockOrder::input_block_major()) {
    return {1, rows};
  }
  return {blocks_per_row * order.tile_rows(), order.tile_rows()};
}

void copy_rows(const StoredBlocks& source, int64_t first, int64_t count, std::byte* out) {
  const int64_t row_bytes = source.grid.blocks_per_row * source.encoding.block_bytes();
  if (source.order == BlockOrder::row_major()) {
    std::memcpy(out, source.bytes.data() + first * row_bytes, count * row_bytes);
    return;
  }
  GridWindow window = {first, 0, source.grid};
  window.grid.rows = count;
  copy_window(source, window, BlockOrder::row_major(), out);
}

void reorder(const StoredBlocks& source, BlockOrder order, const ByteSink& sink) {
  if (source.order == order) {
    sink(source.bytes);
    return;
  }
  constexpr int64_t kPieceBytes = 1 << 20;
  const int64_t block_bytes = source.encoding.block_bytes();
  std::vector<std::byte> piece;
  const auto send = [&](const GridWindow& window) {
    piece.assign(window.grid.stored_rows(order) * window.grid.blocks_per_row * block_bytes, {});
    copy_window(source, window, order, piece.data());
    sink(piece);
  };
  GridWindow window = {0, 0, source.grid};
  if (order == BlockOrder::input_block_major()) {
    for (window.grid.blocks_per_row = 1; window.first_block < source.grid.blocks_per_row;
         ++window.first_block) {
      send(window);
    }
  } else {
    const int64_t row_bytes = source.grid.blocks_per_row * block_bytes;
    const int64_t step = round_up(divide_up(kPieceBytes, row_bytes), order.tile_rows());
    for (; window.first_row < source.grid.rows; window.first_row += step) {
      window.grid.rows = std::min(step, source.grid.rows - window.first_row);
      send(window);
    }
  }
  sink(source.bytes.last(source.encoding.trailer_bytes()));
}

}  // namespace packlane
