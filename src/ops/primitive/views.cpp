// Reshape, transpose, slice and concat. On a packed tensor, a view that keeps whole blocks is the
// same view of its bytes.
#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

TensorSpecs view_of(const TensorSpec& source, Shape shape) {
  return {TensorSpec{std::move(shape), source.dtype}
              .with_tensor_encoding(source.tensor_encoding())
              .with_block_order(source.block_order())};
}

/// Whether the tensor is nothing but rows of blocks, which a view may rearrange.
bool has_movable_blocks(const TensorSpec& spec) {
  const TensorEncoding encoding = spec.stored_encoding();
  return spec.rank() > 0 && encoding.divides_rows(spec.shape) && encoding.trailer_bytes() == 0;
}

/// A packed tensor's shape, with the last axis counted in bytes.
Tensor byte_view(const Tensor& packed) {
  Shape shape = packed.shape();
  shape.back() = -1;
  return reshape(row_bytes(packed), shape);
}

/// Whether rows up to `row` of a matrix are a stretch of its stored bytes.
bool cuts_between_tiles(const TensorSpec& spec, int64_t row) {
  return spec.rank() == 2 && spec.stored_order() != BlockOrder::input_block_major() &&
         !spec.stored_order().has_field_planes() && row % spec.stored_order().tile_rows() == 0;
}

/// Evaluates a view: packed operands go through its decomposition, dense ones through `kDense`.
template <auto kPacked, auto kDense>
Tensors evaluate_view(const Tensors& operands, const Attributes& attributes,
                      const TensorSpecs& results) {
  return operands[0].spec().is_packed() ? kPacked(operands, attributes)
                                        : Tensors{kDense(operands, attributes, results[0])};
}

TensorSpecs infer_reshape(const TensorSpecs& operands, const Attributes& attributes) {
  const Shape& shape = attributes.list("shape");
  if (element_count(shape) != element_count(operands[0].shape)) {
    fail("cannot reshape ", operands[0].shape, " to ", shape);
  }
  return view_of(operands[0], shape);
}

Tensors reshape_packed(const Tensors& operands, const Attributes& attributes) {
  return {from_row_bytes(row_bytes(operands[0]), infer_reshape(specs_of(operands), attributes)[0])};
}

Tensor reshape_dense(const Tensors& operands, const Attributes& /*attributes*/,
                     const TensorSpec& result) {
  return Tensor(TensorData(result.shape, result.dtype, operands[0].data().bytes()));
}

TensorSpecs infer_transpose(const TensorSpecs& operands, const Attributes& attributes) {
  const std::vector<int64_t>& permutation = attributes.list("permutation");
  std::vector<int64_t> axes(operands[0].shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(permutation, axes)) {
    fail(permutation, " is not a permutation of the axes of ", operands[0].shape);
  }
  Shape shape;
  for (const int64_t axis : permutation) {
    shape.push_back(operands[0].shape[axis]);
  }
  return view_of(operands[0], shape);
}

Tensors transpose_packed(const Tensors& operands, const Attributes& attributes) {
  return {from_row_bytes(transpose(byte_view(operands[0]), attributes.list("permutation")),
                         infer_transpose(specs_of(operands), attributes)[0])};
}

Tensor transpose_dense(const Tensors& operands, const Attributes& attributes,
                       const TensorSpec& result) {
  const std::vector<int64_t> strides = strides_of(operands[0].shape());
  Strided source = {0, {}};
  for (const int64_t axis : attributes.list("permutation")) {
    source.strides.push_back(strides[axis]);
  }
  return read_box(operands[0], source, result);
}

bool leaves_rows_alone(const TensorSpecs& /*operands*/, const Attributes& attributes,
                       size_t /*operand*/) {
  return attributes.integer("axis") != 0;
}

struct SliceBounds {
  explicit SliceBounds(const Attributes& attributes)
      : axis(attributes.integer("axis")),
        start(attributes.integer("start")),
        stop(attributes.integer("stop")) {}

  int64_t axis;
  int64_t start;
  int64_t stop;
};

TensorSpecs infer_slice(const TensorSpecs& operands, const Attributes& attributes) {
  const auto [axis, start, stop] = SliceBounds(attributes);
  Shape shape = operands[0].shape;
  if (start < 0 || start >= stop || stop > shape.at(axis)) {
    fail("cannot take ", start, " to ", stop, " from axis ", axis, " of ", shape);
  }
  shape[axis] = stop - start;
  return view_of(operands[0], shape);
}

Tensors slice_packed(const Tensors& operands, const Attributes& attributes) {
  const auto [axis, start, stop] = SliceBounds(attributes);
  const Tensor& x = operands[0];
  const TensorSpec result = infer_slice({x.spec()}, attributes)[0];
  const TensorEncoding encoding = result.stored_encoding();
  const auto bytes_of = [&encoding](int64_t count) {
    return count / encoding.block_elements() * encoding.block_bytes();
  };
  if (axis == 0 && cuts_between_tiles(x.spec(), start) &&
      (cuts_between_tiles(x.spec(), stop) || stop == x.size(0))) {
    const int64_t first = start * bytes_of(x.size(1));
    return {
        from_stored_bytes(slice(stored_bytes(x), 0, first, first + result.stored_bytes()), result)};
  }
  const Tensor bytes = axis == x.rank() - 1
                           ? slice(byte_view(x), axis, bytes_of(start), bytes_of(stop))
                           : slice(byte_view(x), axis, start, stop);
  return {from_row_bytes(bytes, result)};
}

Tensor slice_dense(const Tensors& operands, const Attributes& attributes,
                   const TensorSpec& result) {
  const SliceBounds bounds(attributes);
  const std::vector<int64_t> strides = strides_of(operands[0].shape());
  return read_box(operands[0], {bounds.start * strides[bounds.axis], strides}, result);
}

const Op kSliceOp = {
    .name = "slice",
    .infer = infer_slice,
    .decompose = slice_packed,
    .evaluate = evaluate_view<slice_packed, slice_dense>,
    .reads_packed =
        [](const TensorSpecs& operands, const Attributes& attributes, size_t) {
          const auto [axis, start, stop] = SliceBounds(attributes);
          const int64_t block = operands[0].stored_encoding().block_elements();
          return has_movable_blocks(operands[0]) &&
                 (axis < operands[0].rank() - 1 || (start % block == 0 && stop % block == 0));
        },
    .is_row_wise = leaves_rows_alone,
};

bool share_encoding(const TensorSpecs& specs) {
  return std::ranges::all_of(specs, [&specs](const TensorSpec& spec) {
    return spec.tensor_encoding() == specs[0].tensor_encoding();
  });
}

TensorSpecs infer_concat(const TensorSpecs& operands, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  Shape shape = operands[0].shape;
  int64_t total = 0;
  for (const TensorSpec& part : operands) {
    shape[axis] = part.rank() == std::ssize(shape) ? part.shape[axis] : 0;
    if (part.shape != shape || part.dtype != operands[0].dtype) {
      fail("cannot join ", to_string(operands[0]), " and ", to_string(part), " along axis ", axis);
    }
    total += shape[axis];
  }
  shape[axis] = total;
  return share_encoding(operands) ? view_of(operands[0], shape)
                                  : TensorSpecs{{shape, operands[0].dtype}};
}

Tensors concat_packed(const Tensors& operands, const Attributes& attributes) {
  const int64_t axis = attributes.integer("axis");
  const TensorSpec result = infer_concat(specs_of(operands), attributes)[0];
  const bool is_contiguous =
      axis == 0 && std::ranges::all_of(operands, [&](const Tensor& part) {
        return part.spec().stored_order() == result.stored_order() &&
               cuts_between_tiles(part.spec(), &part == &operands.back() ? 0 : part.size(0));
      });
  Tensors parts;
  for (const Tensor& part : operands) {
    parts.push_back(is_contiguous ? stored_bytes(part) : byte_view(part));
  }
  const Tensor bytes = concat(parts, axis);
  return {is_contiguous ? from_stored_bytes(bytes, result) : from_row_bytes(bytes, result)};
}

Tensor concat_dense(const Tensors& operands, const Attributes& attributes,
                    const TensorSpec& result) {
  const int64_t axis = attributes.integer("axis");
  std::vector<std::byte> out(element_count(result.shape) * size_of(result.dtype));
  Strided target = {0, strides_of(result.shape)};
  for (const Tensor& part : operands) {
    copy_box(part.shape(), size_of(result.dtype), elements<std::byte>(part).data(),
             {0, strides_of(part.shape())}, out.data(), target);
    target.offset += part.size(axis) * target.strides[axis];
  }
  return dense_tensor(result, std::move(out));
}

const Op kConcatOp = {
    .name = "concat",
    .infer = infer_concat,
    .decompose = concat_packed,
    .evaluate = evaluate_view<concat_packed, concat_dense>,
    .reads_packed =
        [](const TensorSpecs& operands, const Attributes&, size_t) {
          return share_encoding(operands) &&
                 std::ranges::all_of(operands, [](const TensorSpec& spec) {
                   return spec.is_packed() && has_movable_blocks(spec);
                 });
        },
    .is_row_wise = leaves_rows_alone,
};

}  // namespace

const Op kReshapeOp = {
    .name = "reshape",
    .infer = infer_reshape,
    .decompose = reshape_packed,
    .evaluate = evaluate_view<reshape_packed, reshape_dense>,
    .reads_packed =
        [](const TensorSpecs& operands, const Attributes& attributes, size_t) {
          return has_movable_blocks(operands[0]) &&
                 has_movable_blocks(infer_reshape(operands, attributes)[0]);
        },
    .is_row_wise =
        [](const TensorSpecs& operands, const Attributes& attributes, size_t) {
          const Shape& shape = attributes.list("shape");
          return !shape.empty() && operands[0].rank() > 0 && shape[0] == operands[0].shape[0];
        },
};

const Op kTransposeOp = {
    .name = "transpose",
    .infer = infer_transpose,
    .decompose = transpose_packed,
    .evaluate = evaluate_view<transpose_packed, transpose_dense>,
    .reads_packed =
        [](const TensorSpecs& operands, const Attributes& attributes, size_t) {
          return has_movable_blocks(operands[0]) &&
                 attributes.list("permutation").back() == operands[0].rank() - 1;
        },
};

Tensor reshape(const Tensor& x, Shape shape) {
  if (const auto unknown = std::ranges::find(shape, -1); unknown != shape.end()) {
    *unknown = 1;
    *unknown = std::max<int64_t>(1, element_count(x.shape()) / element_count(shape));
  }
  return shape == x.shape() ? x : apply_single(kReshapeOp, {x}, {{"shape", shape}});
}

Tensor squeeze(const Tensor& x, int64_t axis) {
  if (x.size(axis) != 1) {
    fail("squeeze: axis ", axis, " of ", x.shape(), " has more than one element");
  }
  Shape shape = x.shape();
  shape.erase(shape.begin() + checked_axis(axis, x.rank()));
  return reshape(x, shape);
}

Tensor unsqueeze(const Tensor& x, int64_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + checked_axis(axis, x.rank() + 1), 1);
  return reshape(x, shape);
}

Tensor transpose(const Tensor& x) {
  if (x.rank() < 2) {
    fail("transpose: ", x.shape(), " has fewer than two axes");
  }
  std::vector<int64_t> permutation(x.rank());
  std::iota(permutation.begin(), permutation.end(), 0);
  std::swap(permutation[x.rank() - 2], permutation[x.rank() - 1]);
  return transpose(x, permutation);
}

Tensor transpose(const Tensor& x, const std::vector<int64_t>& permutation) {
  if (!is_recording() && !x.is_traced() && x.spec().is_packed() && x.rank() == 2 &&
      permutation == Shape{1, 0}) {
    return TensorAccess::flipped(x);
  }
  return apply_single(kTransposeOp, {x}, {{"permutation", permutation}});
}

Tensor slice(const Tensor& x, int64_t axis, int64_t start, int64_t stop) {
  axis = within("slice", [&] { return checked_axis(axis, x.rank()); });
  if (start == 0 && stop == x.size(axis)) {
    return x;
  }
  return apply_single(kSliceOp, {x}, {{"axis", axis}, {"start", start}, {"stop", stop}});
}

Tensor concat(const Tensors& parts, int64_t axis) {
  if (parts.empty()) {
    fail("concat: there is nothing to join");
  }
  axis = within("concat", [&] { return checked_axis(axis, parts[0].rank()); });
  return parts.size() == 1 ? parts[0] : apply_single(kConcatOp, parts, {{"axis", axis}});
}

}  // namespace packlane
