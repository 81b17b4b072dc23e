#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "packlane/base/dtype.h"
#include "packlane/encoding/block_order.h"

namespace packlane {

/// Immutable bytes, and what keeps them alive.
struct SharedBytes {
  std::span<const std::byte> view;
  std::shared_ptr<const void> owner;

  template <class T>
  static SharedBytes own(std::vector<T> values) {
    const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    return {std::as_bytes(std::span(*owner)), owner};
  }
};

/// A tensor's values as they lie in memory. Both constructors check the number of bytes.
class TensorData {
 public:
  /// A row-major array.
  TensorData(Shape shape, DType dtype, SharedBytes bytes);
  /// Blocks of `encoding`, which give values of `dtype`.
  TensorData(Shape shape, TensorEncoding encoding, SharedBytes bytes,
             BlockOrder order = BlockOrder::row_major(), DType dtype = DType::kF32);

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] BlockOrder order() const { return order_; }
  [[nodiscard]] const SharedBytes& bytes() const { return bytes_; }

  /// A copy with the same blocks in another order.
  [[nodiscard]] TensorData reordered(BlockOrder order) const;

 private:
  friend const TensorEncoding& infer_tensor_encoding(const TensorData& data);

  Shape shape_;
  DType dtype_;
  TensorEncoding encoding_;
  BlockOrder order_;
  SharedBytes bytes_;
};

/// The one mapping from data to its encoding: Dense for an array, otherwise that of its blocks.
const TensorEncoding& infer_tensor_encoding(const TensorData& data);

}  // namespace packlane
