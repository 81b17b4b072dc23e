#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

#include "packlane/encoding/tensor_encoding.h"

namespace packlane {

/// Where a tensor's blocks lie, for `rows` rows of `nb` blocks each. docs/contract.md has the
/// formulas.
class BlockOrder {
 public:
  /// Block (o, b) is at o * nb + b, as in every model file.
  static BlockOrder row_major() { return BlockOrder(1); }
  /// Block (o, b) is at b * rows + o.
  static BlockOrder input_block_major() { return BlockOrder(0); }
  /// The same block of `tile_rows` rows is interleaved field by field. Zeros fill a last tile.
  static BlockOrder row_tiles(int64_t tile_rows);
  /// Each field of all blocks is one plane. In it, the same block of `tile_rows` rows is
  /// interleaved byte by byte. Zeros fill a last tile.
  static BlockOrder field_planes(int64_t tile_rows);
  /// The inverse of `name`, in any letter case.
  static BlockOrder parse(std::string_view name);

  /// "ROW_MAJOR", "INPUT_BLOCK_MAJOR", "ROW_TILES_8", "FIELD_PLANES_32".
  [[nodiscard]] std::string name() const;
  /// 1 unless rows are interleaved.
  [[nodiscard]] int64_t tile_rows() const { return std::max({code_, -code_, int64_t{1}}); }
  [[nodiscard]] bool has_field_planes() const { return code_ < 0; }

  bool operator==(const BlockOrder&) const = default;

 private:
  explicit BlockOrder(int64_t code) : code_(code) {}

  /// The rows of a tile, negated for field planes. 0 is INPUT_BLOCK_MAJOR.
  int64_t code_;
};

/// The size of a tensor as stored. Throws if the shape does not fit the encoding or the order.
int64_t stored_byte_count(const Shape& shape, const TensorEncoding& encoding,
                          BlockOrder order = BlockOrder::row_major());

}  // namespace packlane
