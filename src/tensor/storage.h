// Ops between a packed tensor and its bytes. Decompositions are written with them.
#pragma once

#include "encoding/block_grid.h"
#include "packlane/tensor/format.h"
#include "packlane/tensor/op.h"

namespace packlane {

TensorSpec spec_of(const TensorData& data);
StoredBlocks stored_blocks(const TensorData& data);
/// A tensor of zero bytes, in the files' block order. Every state starts so.
Tensor empty_state(const TensorSpec& spec);
/// Throws if the spec's shape, type, encoding and order cannot go together.
void check_storage(const TensorSpec& spec);
/// Throws if the data's format calls some of its codes invalid.
void validate_codes(const TensorData& data);
bool reads_packed(const Op& op, const TensorSpecs& operands, const Attributes& attributes,
                  size_t operand);

/// The format that reads this spec's bytes, or null.
const Format* format_of(const TensorSpec& spec);
/// The name of a plain type, or else the encoding's: "F16", "Q4_K", "TurboQuantPolar(4,128)".
std::string storage_name(const TensorSpec& spec);

/// i8 [stored bytes]
Tensor stored_bytes(const Tensor& packed);
/// The inverse: bytes, as a tensor of `spec`.
Tensor from_stored_bytes(const Tensor& bytes, const TensorSpec& spec);

/// i8 [1, trailer bytes]
Tensor trailer_of(const Tensor& packed);
/// i8 [tiles, blocks of a row, `size`, rows of a tile]: the plane of the field at `start`.
Tensor field_plane(const Tensor& packed, int64_t start, int64_t size);

/// i8 [rows, bytes of a row]: the blocks in row-major order, whatever order they are stored in.
Tensor row_bytes(const Tensor& packed);
/// The inverse, for an encoding without a trailer.
Tensor from_row_bytes(const Tensor& rows, const TensorSpec& spec);
/// The same for the rows that i32 [n] `ids` pick, which must be in range.
Tensor picked_row_bytes(const Tensor& packed, const Tensor& ids);

/// Row-major bytes from `packed`, as its decoder takes them.
Blocks blocks_of(const Tensor& packed, const Tensor& bytes);
/// Decodes row-major bytes from `packed` into values of the given shape.
Tensor decode_bytes(const Tensor& packed, const Tensor& bytes, const Shape& shape);

/// The values as a plain array of the same type. A tensor that is one already is returned as it is.
Tensor decode(const Tensor& x);

}  // namespace packlane
