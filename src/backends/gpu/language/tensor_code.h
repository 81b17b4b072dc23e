// Tensor ops inside a kernel. A function of tensors is traced, and each of its results becomes code
// for one element. So a kernel can use an op's own decomposition, and need not repeat it.
#pragma once

#include "backends/gpu/language/launch.h"

namespace packlane::gpu {

/// A tensor whose elements are computed where they are asked for.
struct Array {
  TensorSpec spec;
  /// Takes the place of an element in row-major order.
  std::function<Scalar(Scalar)> at;
};

using Arrays = std::vector<Array>;
using TensorFunction = std::function<Tensors(const Tensors&)>;

/// The elements of a buffer from `first` on.
Array window_of(const Buffer& buffer, const Shape& shape, Scalar first = 0);

/// Each thread does the reductions for its own elements.
Arrays evaluate_alone(Launch& launch, const TensorFunction& function, const Arrays& inputs);
/// The threads of the workgroup share each reduction, here and now. All of them must get here.
Arrays evaluate_together(Launch& launch, const TensorFunction& function, const Arrays& inputs);
/// For an element-wise function of floats.
Scalar evaluate_scalar(Launch& launch, const TensorFunction& function, const Scalars& inputs);

/// How many results the function's reductions have, each of which takes a word of shared memory in
/// `evaluate_together`. Nothing if the function has an op or a type that a kernel cannot compute.
std::optional<int64_t> reduced_elements(const TensorFunction& function, const TensorSpecs& inputs);

/// The word of an array's stored bytes with this number.
Scalar word_of(const Array& array, Scalar word);
/// The workgroup stores the array as the `index`th of its size in the buffer.
void store_together(Launch& launch, const Array& array, const Buffer& buffer, Scalar index);

}  // namespace packlane::gpu
