#include "packlane/encoding/block_order.h"

#include <algorithm>
#include <cctype>

#include "base/text.h"
#include "encoding/block_grid.h"

namespace packlane {

BlockOrder BlockOrder::row_tiles(int64_t tile_rows) {
  if (tile_rows < 2 || tile_rows > 1024) {
    fail("a tile has 2 to 1024 rows, not ", tile_rows);
  }
  return BlockOrder(tile_rows);
}

BlockOrder BlockOrder::field_planes(int64_t tile_rows) {
  return BlockOrder(-row_tiles(tile_rows).tile_rows());
}

BlockOrder BlockOrder::parse(std::string_view name) {
  std::string upper(name);
  std::ranges::transform(upper, upper.begin(), [](unsigned char letter) {
    return letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  });
  for (const BlockOrder order : {row_major(), input_block_major()}) {
    if (upper == order.name()) {
      return order;
    }
  }
  for (const auto& [stem, with_rows] :
       {std::pair<std::string_view, BlockOrder (*)(int64_t)>("ROW_TILES_", row_tiles),
        {"FIELD_PLANES_", field_planes}}) {
    int64_t rows = 0;
    const char* end = upper.data() + upper.size();
    if (upper.starts_with(stem) &&
        std::from_chars(upper.data() + stem.size(), end, rows).ptr == end) {
      return with_rows(rows);
    }
  }
  fail("unknown block order ", in_quotes(name),
       "; use ROW_MAJOR, INPUT_BLOCK_MAJOR, ROW_TILES_8 or FIELD_PLANES_32");
}

std::string BlockOrder::name() const {
  if (tile_rows() > 1) {
    return text(has_field_planes() ? "FIELD_PLANES_" : "ROW_TILES_", tile_rows());
  }
  return code_ == 1 ? "ROW_MAJOR" : "INPUT_BLOCK_MAJOR";
}

int64_t stored_byte_count(const Shape& shape, const TensorEncoding& encoding, BlockOrder order) {
  const BlockGrid grid(shape, encoding);
  if (order != BlockOrder::row_major() && !encoding.divides_rows(shape)) {
    fail(encoding.name(), " of shape ", shape, " has no rows of blocks to put in ", order.name());
  }
  return grid.stored_rows(order) * grid.blocks_per_row * encoding.block_bytes() +
         encoding.trailer_bytes();
}

}  // namespace packlane
