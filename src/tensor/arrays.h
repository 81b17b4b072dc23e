// Helpers for writing ops: checks on specs, and access to the elements of dense operands.
#pragma once

#include <initializer_list>
#include <span>
#include <vector>

#include "packlane/tensor/op.h"
#include "tensor/recorder.h"

namespace packlane {

TensorSpecs specs_of(const Tensors& tensors);

inline Tensor apply_single(const Op& op, const Tensors& operands,
                           const Attributes& attributes = {}) {
  return apply_op(op, operands, attributes).front();
}

// Common values for `Op::reads_packed` and `Op::is_row_wise`.
bool any_operand(const TensorSpecs& operands, const Attributes& attributes, size_t operand);
/// Only the first operand has rows, and only if it is more than a vector.
bool rows_of_first(const TensorSpecs& operands, const Attributes& attributes, size_t operand);
/// The operands that are not broadcast to a higher rank.
bool rows_of_widest(const TensorSpecs& operands, const Attributes& attributes, size_t operand);

/// Makes a negative axis positive.
int64_t checked_axis(int64_t axis, int64_t rank);
void require_dtype(const TensorSpec& spec, std::initializer_list<DType> allowed);
Shape broadcast_shapes(const Shape& a, const Shape& b);

DType dtype_attribute(const Attributes& attributes);
Attribute as_attribute(DType dtype);

template <class T>
std::span<const T> elements(const Tensor& tensor) {
  const std::span<const std::byte> bytes = TensorAccess::data(tensor)->bytes().view;
  return {reinterpret_cast<const T*>(bytes.data()), bytes.size() / sizeof(T)};
}

template <class T>
Tensor dense_tensor(const TensorSpec& spec, std::vector<T> values) {
  return Tensor(TensorData(spec.shape, spec.dtype, SharedBytes::own(std::move(values))));
}

/// Where the elements of a box lie in an array, in elements.
struct Strided {
  int64_t offset;
  std::vector<int64_t> strides;
};

/// Copies a box of `shape` from one array to another.
void copy_box(const Shape& shape, int64_t element_size, const std::byte* from,
              const Strided& source, std::byte* to, const Strided& target);

/// A new row-major tensor of `result`'s shape, read from x.
Tensor read_box(const Tensor& x, const Strided& source, const TensorSpec& result);

}  // namespace packlane
