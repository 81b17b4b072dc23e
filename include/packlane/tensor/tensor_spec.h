#pragma once

#include <any>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "packlane/base/dtype.h"
#include "packlane/base/shape.h"
#include "packlane/encoding/block_order.h"

namespace packlane {

inline constexpr std::string_view kTensorEncodingKey = "tensor_encoding";
inline constexpr std::string_view kBlockOrderKey = "block_order";
inline constexpr std::string_view kIdentityKey = "identity";
/// Metadata whose key starts with this and whose value is a std::string is written, under the rest
/// of the key, into the module's description of the tensor.
inline constexpr std::string_view kDecisionPrefix = "decision.";

/// A tensor's shape and type, with facts that the compile lane carries without owning them.
///
/// An accessor returns nothing for a fact that nobody has stated, which is not the same as Dense
/// or ROW_MAJOR. Each `with_` function overwrites its one entry, or clears it if given nothing.
struct TensorSpec {
  Shape shape;
  DType dtype = DType::kF32;
  std::map<std::string, std::any, std::less<>> metadata = {};

  [[nodiscard]] std::optional<TensorEncoding> tensor_encoding() const;
  [[nodiscard]] TensorSpec with_tensor_encoding(const std::optional<TensorEncoding>& value) const;

  [[nodiscard]] std::optional<BlockOrder> block_order() const;
  [[nodiscard]] TensorSpec with_block_order(const std::optional<BlockOrder>& value) const;

  /// The tensor's path in its model, such as "blk.3.attn_q.weight".
  [[nodiscard]] std::optional<std::string> identity() const;
  [[nodiscard]] TensorSpec with_identity(const std::optional<std::string>& value) const;

  [[nodiscard]] int64_t rank() const { return static_cast<int64_t>(shape.size()); }
  /// How the bytes are to be read: the stated facts, or else Dense and ROW_MAJOR.
  [[nodiscard]] TensorEncoding stored_encoding() const;
  [[nodiscard]] BlockOrder stored_order() const;
  [[nodiscard]] int64_t stored_bytes() const;
  /// Whether the bytes are anything but a row-major array of `dtype`.
  [[nodiscard]] bool is_packed() const;
};

/// "f32[576, 1536] Q4_K ROW_TILES_8"
std::string to_string(const TensorSpec& spec);

}  // namespace packlane
