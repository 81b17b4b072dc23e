#include "tensor/storage.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"

namespace packlane {
namespace {

const Op kStoredBytesOp = {
    .name = "stored_bytes",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      return {{{operands[0].stored_bytes()}, DType::kI8}};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes&, const TensorSpecs& results) {
          return Tensors{
              Tensor(TensorData(results[0].shape, DType::kI8, operands[0].data().bytes()))};
        },
    .reads_packed = any_operand,
};

const Op kFromStoredBytesOp = {
    .name = "from_stored_bytes",
    .infer = [](const TensorSpecs&, const Attributes& attributes) -> TensorSpecs {
      TensorSpec spec = {attributes.list("shape"), dtype_attribute(attributes)};
      spec = spec.with_tensor_encoding(std::get<TensorEncoding>(attributes.at("encoding")));
      return {spec.with_block_order(std::get<BlockOrder>(attributes.at("order")))};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes&, const TensorSpecs& results) {
          const TensorSpec& spec = results[0];
          return Tensors{
              Tensor(TensorData(spec.shape, spec.stored_encoding(), operands[0].data().bytes(),
                                spec.stored_order(), spec.dtype))};
        },
};

/// The stored blocks without the trailer.
Tensor block_bytes(const Tensor& packed) {
  const Tensor bytes = stored_bytes(packed);
  return slice(bytes, 0, 0, bytes.size(0) - packed.spec().stored_encoding().trailer_bytes());
}

/// i8 [tiles, blocks, lanes * block bytes] to [tiles, lanes, blocks, block bytes].
Tensor separate_lanes(const Tensor& tiles, const TensorEncoding& encoding, int64_t lanes) {
  Tensors fields;
  int64_t offset = 0;
  for (const auto [bytes, unit] : encoding.fields()) {
    Tensor field = slice(tiles, 2, offset * lanes, (offset + bytes) * lanes);
    field = reshape(field, {tiles.size(0), tiles.size(1), bytes / unit, lanes, unit});
    fields.push_back(reshape(transpose(field, {0, 3, 1, 2, 4}), {tiles.size(0), lanes, -1, bytes}));
    offset += bytes;
  }
  return concat(fields, 3);
}

/// The inverse of `separate_lanes`.
Tensor interleave_lanes(const Tensor& rows, const TensorEncoding& encoding) {
  Tensors fields;
  int64_t offset = 0;
  for (const auto [bytes, unit] : encoding.fields()) {
    Tensor field = slice(rows, 3, offset, offset + bytes);
    field = reshape(field, {rows.size(0), rows.size(1), rows.size(2), bytes / unit, unit});
    fields.push_back(reshape(transpose(field, {0, 2, 3, 1, 4}), {rows.size(0), rows.size(2), -1}));
    offset += bytes;
  }
  return concat(fields, 2);
}

/// i8 [tiles, lanes, blocks, block bytes]
Tensor joined_planes(const Tensor& packed) {
  const TensorEncoding encoding = packed.spec().stored_encoding();
  Tensors planes;
  int64_t start = 0;
  for (const BlockField& field : encoding.fields()) {
    planes.push_back(field_plane(packed, start, field.bytes));
    start += field.bytes;
  }
  return transpose(concat(planes, 2), {0, 3, 1, 2});
}

/// The inverse of `joined_planes`.
Tensor separate_planes(const Tensor& rows, const TensorEncoding& encoding) {
  const Tensor tiles = transpose(rows, {0, 2, 3, 1});
  Tensors planes;
  int64_t start = 0;
  for (const BlockField& field : encoding.fields()) {
    planes.push_back(reshape(slice(tiles, 2, start, start + field.bytes), {-1}));
    start += field.bytes;
  }
  return concat(planes, 0);
}

/// One gather for all planes takes each byte with those of the tile's other rows, and a sum keeps
/// the wanted one. Numbering single bytes could overflow an i32.
Tensor picked_from_planes(const Tensor& packed, const Tensor& ids) {
  const TensorEncoding encoding = packed.spec().stored_encoding();
  const BlockOrder order = packed.spec().stored_order();
  const BlockGrid grid(packed.shape(), encoding);
  const auto lanes = static_cast<int>(order.tile_rows());
  const int64_t groups = grid.stored_rows(order) / lanes * grid.blocks_per_row;
  // For each byte of a block: its place in the first group, and the distance to the next.
  std::vector<int32_t> firsts;
  std::vector<int32_t> steps;
  for (const BlockField& field : encoding.fields()) {
    const int64_t plane = std::ssize(firsts) * groups;
    for (int64_t byte = 0; byte < field.bytes; ++byte) {
      firsts.push_back(static_cast<int32_t>(plane + byte));
      steps.push_back(static_cast<int32_t>(field.bytes));
    }
  }
  const Shape block = {encoding.block_bytes()};
  const Tensor rows = reshape(ids, {-1, 1, 1});
  const Tensor tiles = rows / lanes;
  const Tensor group =
      tiles * static_cast<int>(grid.blocks_per_row) + unsqueeze(iota(grid.blocks_per_row), 1);
  const Tensor bytes = gather(reshape(block_bytes(packed), {-1, lanes}),
                              group * Tensor(block, steps) + Tensor(block, firsts));
  const Tensor is_wanted = equal(iota(lanes), unsqueeze(rows - tiles * lanes, 3));
  const Tensor wanted = reduce_sum(select(is_wanted, cast(bytes, DType::kI32), 0), {3});
  return reshape(cast(wanted, DType::kI8), {ids.size(0), -1});
}

const Format& decoder_for(const TensorSpec& spec) {
  const Format* format = format_of(spec);
  if (format == nullptr) {
    fail("no format is registered that decodes ", spec.stored_encoding().name());
  }
  return *format;
}

/// An Opaque tensor as one of the format that was registered under its name.
Tensor without_opacity(const Tensor& packed) {
  if (!packed.spec().stored_encoding().is_opaque()) {
    return packed;
  }
  const TensorSpec spec = packed.spec().with_tensor_encoding(decoder_for(packed.spec()).encoding);
  if (spec.stored_bytes() != packed.spec().stored_bytes()) {
    fail(to_string(packed.spec()), " does not have the ", spec.stored_bytes(),
         " bytes that its format needs");
  }
  return from_stored_bytes(stored_bytes(packed), spec);
}

Tensors decompose_decode(const Tensors& operands, const Attributes& /*attributes*/) {
  const Tensor packed = without_opacity(operands[0]);
  return {decode_bytes(packed, row_bytes(packed), packed.shape())};
}

}  // namespace

const Op kDecodeOp = {
    .name = "decode",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      return {{operands[0].shape, operands[0].dtype}};
    },
    .decompose = decompose_decode,
    .reads_packed = any_operand,
};

TensorSpec spec_of(const TensorData& data) {
  const TensorSpec spec =
      TensorSpec{data.shape(), data.dtype()}.with_tensor_encoding(infer_tensor_encoding(data));
  return data.order() == BlockOrder::row_major() ? spec : spec.with_block_order(data.order());
}

StoredBlocks stored_blocks(const TensorData& data) {
  const TensorEncoding& encoding = infer_tensor_encoding(data);
  return {data.bytes().view, BlockGrid(data.shape(), encoding), encoding, data.order()};
}

Tensor empty_state(const TensorSpec& spec) {
  std::vector<std::byte> zeros(stored_byte_count(spec.shape, spec.stored_encoding()));
  return Tensor(TensorData(spec.shape, spec.stored_encoding(), SharedBytes::own(std::move(zeros)),
                           BlockOrder::row_major(), spec.dtype));
}

void check_storage(const TensorSpec& spec) {
  const TensorEncoding encoding = spec.stored_encoding();
  if (encoding.is_dense() ? encoding.block_bytes() != size_of(spec.dtype)
                          : spec.dtype != DType::kF32) {
    fail(encoding.name(), " cannot hold values of type ", spec.dtype);
  }
  stored_byte_count(spec.shape, encoding, spec.stored_order());
}

void validate_codes(const TensorData& data) {
  if (infer_tensor_encoding(data).is_dense()) {
    return;
  }
  const Format* format = format_of(spec_of(data));
  if (format != nullptr && format->validate) {
    const std::span<const std::byte> bytes = data.bytes().view;
    const int64_t size = std::ssize(bytes) - format->encoding.trailer_bytes();
    format->validate(bytes.first(std::max<int64_t>(size, 0)));
  }
}

bool reads_packed(const Op& op, const TensorSpecs& operands, const Attributes& attributes,
                  size_t operand) {
  return op.reads_packed != nullptr && op.reads_packed(operands, attributes, operand);
}

Tensor stored_bytes(const Tensor& packed) {
  return apply_single(kStoredBytesOp, {packed});
}

Tensor from_stored_bytes(const Tensor& bytes, const TensorSpec& spec) {
  return apply_single(kFromStoredBytesOp, {reshape(bytes, {spec.stored_bytes()})},
                      {{"shape", spec.shape},
                       {"dtype", as_attribute(spec.dtype)},
                       {"encoding", spec.stored_encoding()},
                       {"order", spec.stored_order()}});
}

Tensor trailer_of(const Tensor& packed) {
  const Tensor all = stored_bytes(packed);
  const int64_t size = packed.spec().stored_encoding().trailer_bytes();
  return unsqueeze(slice(all, 0, all.size(0) - size, all.size(0)), 0);
}

Tensor field_plane(const Tensor& packed, int64_t start, int64_t size) {
  const BlockOrder order = packed.spec().stored_order();
  const BlockGrid grid(packed.shape(), packed.spec().stored_encoding());
  const int64_t blocks = grid.stored_rows(order) * grid.blocks_per_row;
  return reshape(slice(stored_bytes(packed), 0, start * blocks, (start + size) * blocks),
                 {-1, grid.blocks_per_row, size, order.tile_rows()});
}

Tensor row_bytes(const Tensor& packed) {
  const TensorEncoding encoding = packed.spec().stored_encoding();
  const BlockOrder order = packed.spec().stored_order();
  const BlockGrid grid(packed.shape(), encoding);
  Tensor bytes = block_bytes(packed);
  if (order == BlockOrder::input_block_major()) {
    bytes = transpose(reshape(bytes, {grid.blocks_per_row, grid.rows, -1}), {1, 0, 2});
  } else if (order.has_field_planes()) {
    bytes = joined_planes(packed);
  } else if (const int64_t lanes = order.tile_rows(); lanes > 1) {
    bytes = reshape(bytes, {-1, grid.blocks_per_row, lanes * encoding.block_bytes()});
    bytes = separate_lanes(bytes, encoding, lanes);
  }
  return slice(reshape(bytes, {grid.stored_rows(order), -1}), 0, 0, grid.rows);
}

Tensor from_row_bytes(const Tensor& rows, const TensorSpec& spec) {
  const TensorEncoding encoding = spec.stored_encoding();
  const BlockOrder order = spec.stored_order();
  const BlockGrid grid(spec.shape, encoding);
  Tensor bytes = reshape(rows, {grid.rows, grid.blocks_per_row, encoding.block_bytes()});
  if (order == BlockOrder::input_block_major()) {
    bytes = transpose(bytes, {1, 0, 2});
  } else if (const int64_t lanes = order.tile_rows(); lanes > 1) {
    bytes = pad(bytes, {0, 0, 0}, {grid.stored_rows(order) - grid.rows, 0, 0});
    bytes = reshape(bytes, {-1, lanes, grid.blocks_per_row, encoding.block_bytes()});
    bytes = order.has_field_planes() ? separate_planes(bytes, encoding)
                                     : interleave_lanes(bytes, encoding);
  }
  return from_stored_bytes(bytes, spec);
}

Tensor picked_row_bytes(const Tensor& packed, const Tensor& ids) {
  const TensorEncoding encoding = packed.spec().stored_encoding();
  const BlockOrder order = packed.spec().stored_order();
  const BlockGrid grid(packed.shape(), encoding);
  const int64_t count = ids.size(0);
  const int64_t lanes = order.tile_rows();
  if (order == BlockOrder::input_block_major()) {
    const Tensor blocks = reshape(block_bytes(packed), {-1, encoding.block_bytes()});
    const Tensor starts = iota(grid.blocks_per_row) * static_cast<int>(grid.rows);
    return reshape(gather(blocks, unsqueeze(ids, 1) + starts), {count, -1});
  }
  if (order.has_field_planes()) {
    return picked_from_planes(packed, ids);
  }
  const Tensor tiles = reshape(block_bytes(packed), {divide_up(grid.rows, lanes), -1});
  if (lanes == 1) {
    return gather(tiles, ids);
  }
  const Tensor tile_ids = ids / static_cast<int>(lanes);
  const Tensor picked = reshape(gather(tiles, tile_ids), {count, grid.blocks_per_row, -1});
  const Tensor rows = reshape(separate_lanes(picked, encoding, lanes), {count * lanes, -1});
  return gather(rows, ids + (iota(count) - tile_ids) * static_cast<int>(lanes));
}

Blocks blocks_of(const Tensor& packed, const Tensor& bytes) {
  const TensorEncoding encoding = packed.spec().stored_encoding();
  Blocks blocks = {reshape(bytes, {-1, encoding.block_bytes()}), encoding};
  if (encoding.trailer_bytes() > 0) {
    blocks.trailer = trailer_of(packed);
  }
  return blocks;
}

Tensor decode_bytes(const Tensor& packed, const Tensor& bytes, const Shape& shape) {
  const Blocks blocks = blocks_of(packed, bytes);
  if (blocks.encoding.is_dense()) {
    require_dtype(packed.spec(), {DType::kF32, DType::kF16, DType::kBF16, DType::kI32});
    const int64_t size = blocks.encoding.block_bytes();
    const Tensor bits = cast(blocks.integers(0, 1, size), size == 2 ? DType::kI16 : DType::kI32);
    return reshape(bitcast(bits, packed.dtype()), shape);
  }
  const Tensor values = decoder_for(packed.spec()).decode(blocks);
  const Shape expected = {blocks.raw.size(0), blocks.encoding.block_elements()};
  if (values.shape() != expected || values.dtype() != DType::kF32) {
    fail("the decoder of ", blocks.encoding.name(), " gave ", to_string(values.spec()),
         " instead of f32", expected);
  }
  const int64_t count = element_count(shape);
  return reshape(
      count == element_count(expected) ? values : slice(reshape(values, {-1}), 0, 0, count), shape);
}

Tensor decode(const Tensor& x) {
  return x.spec().is_packed() ? apply_single(kDecodeOp, {x}) : x;
}

}  // namespace packlane
