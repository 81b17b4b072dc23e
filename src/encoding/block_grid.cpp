#include "encoding/block_grid.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "base/arithmetic.h"
#include "base/text.h"

namespace packlane {
namespace {

/// The units of one field of one block: where the first starts, and how far the next is.
struct UnitPlaces {
  int64_t first;
  int64_t step;
};

/// Finds one field in the blocks of a grid.
class FieldFinder {
 public:
  /// The field begins `start` bytes into a block of `block_bytes`.
  FieldFinder(const BlockGrid& grid, BlockOrder order, BlockField field, int64_t start,
              int64_t block_bytes)
      : strides_(grid.strides(order)), lanes_(order.tile_rows()) {
    const bool planes = order.has_field_planes();
    origin_ = start * (planes ? grid.stored_rows(order) * grid.blocks_per_row : lanes_);
    size_ = planes ? field.bytes : block_bytes;
    unit_ = lanes_ == 1 ? field.bytes : interleaved_unit(field, order);
  }

  [[nodiscard]] int64_t unit() const { return unit_; }
  [[nodiscard]] UnitPlaces find(int64_t row, int64_t block) const {
    const int64_t group = row / lanes_ * strides_[0] + block * strides_[1];
    return {origin_ + group * size_ + row % lanes_ * unit_, lanes_ * unit_};
  }

 private:
  std::vector<int64_t> strides_;
  int64_t lanes_;
  int64_t origin_;
  int64_t size_;
  int64_t unit_;
};

/// Copies `count` pieces of `size` bytes. A size known here becomes a single move.
template <class Size>
void copy_pieces(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step,
                 Size size, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_step, from + i * from_step, size);
  }
}

void copy_field(const std::byte* from, UnitPlaces source, int64_t source_unit, std::byte* to,
                UnitPlaces target, int64_t target_unit, int64_t bytes) {
  // The smaller unit divides the larger, and within the larger the pieces are neighbours.
  const int64_t piece = std::min(source_unit, target_unit);
  const int64_t run = source_unit == target_unit ? bytes : std::max(source_unit, target_unit);
  const int64_t from_step = source_unit == piece ? source.step : piece;
  const int64_t to_step = target_unit == piece ? target.step : piece;
  for (int64_t at = 0; at < bytes; at += run) {
    const std::byte* in = from + source.first + at / source_unit * source.step;
    std::byte* out = to + target.first + at / target_unit * target.step;
    if (piece == 4) {
      copy_pieces(in, from_step, out, to_step, std::integral_constant<size_t, 4>(), run / 4);
    } else if (piece == 1) {
      copy_pieces(in, from_step, out, to_step, std::integral_constant<size_t, 1>(), run);
    } else {
      copy_pieces(in, from_step, out, to_step, piece, run / piece);
    }
  }
}

struct GridWindow {
  int64_t first_row;
  int64_t first_block;
  BlockGrid grid;
};

/// The neighbouring fields that are copied together.
struct FieldRange {
  int64_t start;
  std::span<const BlockField> fields;
  int64_t bytes;
};

FieldRange whole_block(const TensorEncoding& encoding) {
  return {0, encoding.fields(), encoding.block_bytes()};
}

/// Writes a window of the source to `out` as if it were a whole tensor in `order`, with blocks of
/// only these fields.
void copy_window(const StoredBlocks& source, const GridWindow& window, const FieldRange& range,
                 BlockOrder order, std::byte* out) {
  int64_t start = 0;
  for (const BlockField field : range.fields) {
    const FieldFinder from(source.grid, source.order, field, range.start + start,
                           source.encoding.block_bytes());
    const FieldFinder to(window.grid, order, field, start, range.bytes);
    for (int64_t row = 0; row < window.grid.rows; ++row) {
      for (int64_t block = 0; block < window.grid.blocks_per_row; ++block) {
        copy_field(source.bytes.data(),
                   from.find(window.first_row + row, window.first_block + block), from.unit(), out,
                   to.find(row, block), to.unit(), field.bytes);
      }
    }
    start += field.bytes;
  }
}

void send_in_order(const StoredBlocks& source, const FieldRange& range, BlockOrder order,
                   const ByteSink& sink) {
  constexpr int64_t kPieceBytes = 1 << 20;
  std::vector<std::byte> piece;
  const auto send = [&](const GridWindow& window) {
    piece.assign(window.grid.stored_rows(order) * window.grid.blocks_per_row * range.bytes, {});
    copy_window(source, window, range, order, piece.data());
    sink(piece);
  };
  GridWindow window = {0, 0, source.grid};
  if (order == BlockOrder::input_block_major()) {
    for (window.grid.blocks_per_row = 1; window.first_block < source.grid.blocks_per_row;
         ++window.first_block) {
      send(window);
    }
    return;
  }
  const int64_t row_bytes = source.grid.blocks_per_row * range.bytes;
  const int64_t step = round_up(divide_up(kPieceBytes, row_bytes), order.tile_rows());
  for (; window.first_row < source.grid.rows; window.first_row += step) {
    window.grid.rows = std::min(step, source.grid.rows - window.first_row);
    send(window);
  }
}

}  // namespace

int64_t interleaved_unit(BlockField field, BlockOrder order) {
  return order.has_field_planes() ? 1 : field.unit;
}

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
  copy_window(source, window, whole_block(source.encoding), BlockOrder::row_major(), out);
}

void reorder(const StoredBlocks& source, BlockOrder order, const ByteSink& sink) {
  if (source.order == order) {
    sink(source.bytes);
    return;
  }
  if (order.has_field_planes()) {
    int64_t start = 0;
    for (const BlockField& field : source.encoding.fields()) {
      send_in_order(source, {start, {&field, 1}, field.bytes}, order, sink);
      start += field.bytes;
    }
  } else {
    send_in_order(source, whole_block(source.encoding), order, sink);
  }
  sink(source.bytes.last(source.encoding.trailer_bytes()));
}

}  // namespace packlane
