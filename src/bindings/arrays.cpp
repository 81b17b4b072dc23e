#include <algorithm>

#include "base/text.h"
#include "bindings/bindings.h"

namespace packlane::bindings {
namespace {

/// The types that NumPy and tensors have in common.
const std::array<std::pair<DType, nb::dlpack::dtype>, 6> kElementTypes = {{
    {DType::kF32, nb::dtype<float>()},
    {DType::kI32, nb::dtype<int32_t>()},
    {DType::kBool, nb::dtype<bool>()},
    {DType::kI16, nb::dtype<int16_t>()},
    {DType::kI8, nb::dtype<int8_t>()},
    {DType::kF16, {static_cast<uint8_t>(nb::dlpack::dtype_code::Float), 16, 1}},
}};

}  // namespace

NumpyArray to_numpy(const Tensor& tensor) {
  const std::vector<size_t> shape(tensor.shape().begin(), tensor.shape().end());
  const nb::capsule owner(new Tensor(tensor),
                          [](void* held) noexcept { delete static_cast<Tensor*>(held); });
  const auto* type =
      std::ranges::find(kElementTypes, tensor.dtype(), [](const auto& pair) { return pair.first; });
  if (type == kElementTypes.end() || tensor.spec().is_packed()) {
    fail("NumPy has no array of ", to_string(tensor.spec()));
  }
  return {
      tensor.data().bytes().view.data(), shape.size(), shape.data(), owner, nullptr, type->second};
}

Tensor from_numpy(const AnyArray& array) {
  const auto* type =
      std::ranges::find(kElementTypes, array.dtype(), [](const auto& pair) { return pair.second; });
  if (type == kElementTypes.end()) {
    fail("an array has a type that no tensor has");
  }
  const SharedBytes bytes = {{static_cast<const std::byte*>(array.data()), array.nbytes()},
                             std::make_shared<const AnyArray>(array)};
  return Tensor(
      TensorData({array.shape_ptr(), array.shape_ptr() + array.ndim()}, type->first, bytes));
}

}  // namespace packlane::bindings
