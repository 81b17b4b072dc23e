// Ops that copy values to new places: broadcast, pad, gather, and slices at run-time offsets.
#include <algorithm>

#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

/// A copy of `base` with `part` written over it, `offset` elements in.
Tensor overwrite(const Tensor& base, const Tensor& part, int64_t offset) {
  const std::span<const std::byte> bytes = elements<std::byte>(base);
  std::vector<std::byte> out(bytes.begin(), bytes.end());
  copy_box(part.shape(), size_of(base.dtype()), elements<std::byte>(part).data(),
           {0, strides_of(part.shape())}, out.data(), {offset, strides_of(base.shape())});
  return dense_tensor(base.spec(), std::move(out));
}

const Op kBroadcastOp = {
    .name = "broadcast",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      const Shape& shape = attributes.list("shape");
      element_count(shape);
      if (broadcast_shapes(operands[0].shape, shape) != shape) {
        fail("cannot broadcast ", operands[0].shape, " to ", shape);
      }
      return {{shape, operands[0].dtype}};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes&, const TensorSpecs& results) {
          Shape shape = operands[0].shape();
          shape.insert(shape.begin(), results[0].shape.size() - shape.size(), 1);
          Strided source = {0, strides_of(shape)};
          for (size_t axis = 0; axis < shape.size(); ++axis) {
            source.strides[axis] *= shape[axis] == 1 ? 0 : 1;
          }
          return Tensors{read_box(operands[0], source, results[0])};
        },
};

/// The second operand is the scalar to pad with.
const Op kPadOp = {
    .name = "pad",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      Shape shape = operands[0].shape;
      for (const Shape& side : {attributes.list("before"), attributes.list("after")}) {
        if (side.size() != shape.size() ||
            std::ranges::any_of(side, [](int64_t size) { return size < 0; })) {
          fail("cannot pad ", operands[0].shape, " by ", side);
        }
        std::ranges::transform(shape, side, shape.begin(), std::plus<>());
      }
      return {{shape, operands[0].dtype}};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes& attributes, const TensorSpecs& results) {
          const std::vector<int64_t> strides = strides_of(results[0].shape);
          int64_t offset = 0;
          for (size_t axis = 0; axis < strides.size(); ++axis) {
            offset += attributes.list("before")[axis] * strides[axis];
          }
          return Tensors{
              overwrite(broadcast_to(operands[1], results[0].shape), operands[0], offset)};
        },
};

TensorSpecs infer_gather(const TensorSpecs& operands, const Attributes& /*attributes*/) {
  const TensorSpec& table = operands[0];
  require_dtype(operands[1], {DType::kI32});
  if (table.rank() == 0) {
    fail("the table is a scalar");
  }
  Shape shape = operands[1].shape;
  shape.insert(shape.end(), table.shape.begin() + 1, table.shape.end());
  const bool widens = table.dtype == DType::kF16 || table.dtype == DType::kBF16;
  return {{shape, widens ? DType::kF32 : table.dtype}};
}

Tensors evaluate_take(const Tensors& operands, const Attributes& /*attributes*/,
                      const TensorSpecs& results) {
  const int64_t rows = operands[0].size(0);
  const std::span<const std::byte> table = elements<std::byte>(operands[0]);
  const size_t row_size = table.size() / rows;
  const std::span<const int32_t> ids = elements<int32_t>(operands[1]);
  std::vector<std::byte> out(ids.size() * row_size);
  for (size_t i = 0; i < ids.size(); ++i) {
    std::copy_n(&table[std::clamp<int64_t>(ids[i], 0, rows - 1) * row_size], row_size,
                &out[i * row_size]);
  }
  return {dense_tensor(results[0], std::move(out))};
}

Tensors decompose_gather(const Tensors& operands, const Attributes& attributes) {
  const Tensor& table = operands[0];
  const TensorSpec result = infer_gather(specs_of(operands), attributes)[0];
  if (!table.spec().is_packed()) {
    return {cast(apply_single(kTakeOp, {table, operands[1]}), result.dtype)};
  }
  const Tensor ids = clamp(reshape(operands[1], {-1}), 0, static_cast<int>(table.size(0) - 1));
  return {cast(decode_bytes(table, picked_row_bytes(table, ids), result.shape), result.dtype)};
}

/// Checks the operands that both dynamic ops have, and gives the shape of the part they address.
Shape dynamic_part(const TensorSpecs& operands, const Attributes& attributes) {
  require_dtype(operands[1], {DType::kI32});
  Shape shape = operands[0].shape;
  const int64_t axis = attributes.integer("axis");
  const int64_t size = attributes.integer("size");
  if (operands[1].rank() != 0 || size <= 0 || size > shape.at(axis)) {
    fail("needs a scalar start and a size that fits axis ", axis, " of ", shape, "; got ",
         operands[1].shape, " and ", size);
  }
  shape[axis] = size;
  return shape;
}

int64_t dynamic_offset(const Tensors& operands, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  const int64_t last = operands[0].size(axis) - attributes.integer("size");
  return std::clamp<int64_t>(elements<int32_t>(operands[1])[0], 0, last) *
         strides_of(operands[0].shape())[axis];
}

const Op kDynamicSliceOp = {
    .name = "dynamic_slice",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      return {{dynamic_part(operands, attributes), operands[0].dtype}};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes& attributes, const TensorSpecs& results) {
          const Strided source = {dynamic_offset(operands, attributes),
                                  strides_of(operands[0].shape())};
          return Tensors{read_box(operands[0], source, results[0])};
        },
};

const Op kDynamicUpdateOp = {
    .name = "dynamic_update",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      if (operands[2].shape != dynamic_part(operands, attributes) ||
          operands[2].dtype != operands[0].dtype) {
        fail("cannot write ", to_string(operands[2]), " into ", to_string(operands[0]));
      }
      return {{operands[0].shape, operands[0].dtype}};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes& attributes, const TensorSpecs&) {
          return Tensors{overwrite(operands[0], operands[2], dynamic_offset(operands, attributes))};
        },
};

}  // namespace

const Op kTakeOp = {
    .name = "take",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      return {{infer_gather(operands, attributes)[0].shape, operands[0].dtype}};
    },
    .evaluate = evaluate_take,
};

const Op kGatherOp = {
    .name = "gather",
    .infer = infer_gather,
    .decompose = decompose_gather,
    .reads_packed =
        [](const TensorSpecs& operands, const Attributes&, size_t operand) {
          return operand == 0 && operands[0].rank() == 2 &&
                 operands[0].stored_encoding().divides_rows(operands[0].shape);
        },
    .is_row_wise = [](const TensorSpecs&, const Attributes&,
                      size_t operand) { return operand == 1; },
    .skips_padding = true,
};

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  return shape == x.shape() ? x : apply_single(kBroadcastOp, {x}, {{"shape", shape}});
}

Tensor pad(const Tensor& x, const Shape& before, const Shape& after, double value) {
  if (before == after && before == Shape(x.rank(), 0)) {
    return x;
  }
  return apply_single(kPadOp, {x, full({}, value, x.dtype())},
                      {{"before", before}, {"after", after}});
}

Tensor gather(const Tensor& table, const Tensor& ids) {
  // Only a matrix of floats can be a weight table, and so be worth a composite.
  const bool is_weight_like =
      is_float(table.dtype()) && (table.rank() == 2 || table.dtype() != DType::kF32);
  return is_weight_like ? apply_single(kGatherOp, {table, ids}, {{"operands", "table,ids"}})
                        : apply_single(kTakeOp, {table, ids});
}

Tensor dynamic_slice(const Tensor& x, int64_t axis, const Tensor& start, int64_t size) {
  return apply_single(kDynamicSliceOp, {x, start},
                      {{"axis", checked_axis(axis, x.rank())}, {"size", size}});
}

Tensor dynamic_update(const Tensor& x, int64_t axis, const Tensor& start, const Tensor& update) {
  return apply_single(kDynamicUpdateOp, {x, start, update},
                      {{"axis", checked_axis(axis, x.rank())}, {"size", update.size(axis)}});
}

}  // namespace packlane
