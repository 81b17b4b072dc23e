#include "packlane/tensor/tensor_data.h"

#include <utility>

#include "base/text.h"
#include "tensor/storage.h"

namespace packlane {

TensorData::TensorData(Shape shape, DType dtype, SharedBytes bytes)
    : TensorData(std::move(shape), TensorEncoding::dense(size_of(dtype)), std::move(bytes),
                 BlockOrder::row_major(), dtype) {}

TensorData::TensorData(Shape shape, TensorEncoding encoding, SharedBytes bytes, BlockOrder order,
                       DType dtype)
    : shape_(std::move(shape)),
      dtype_(dtype),
      encoding_(std::move(encoding)),
      order_(order),
      bytes_(std::move(bytes)) {
  check_storage(TensorSpec{shape_, dtype_}.with_tensor_encoding(encoding_));
  const int64_t expected = stored_byte_count(shape_, encoding_, order_);
  if (std::ssize(bytes_.view) != expected) {
    fail(encoding_.name(), " of shape ", shape_, " in ", order_.name(), " takes ", expected,
         " bytes, not ", bytes_.view.size());
  }
}

TensorData TensorData::reordered(BlockOrder order) const {
  std::vector<std::byte> out;
  out.reserve(stored_byte_count(shape_, encoding_, order));
  reorder(stored_blocks(*this), order, [&out](std::span<const std::byte> piece) {
    out.insert(out.end(), piece.begin(), piece.end());
  });
  return {shape_, encoding_, SharedBytes::own(std::move(out)), order, dtype_};
}

const TensorEncoding& infer_tensor_encoding(const TensorData& data) {
  return data.encoding_;
}

}  // namespace packlane
