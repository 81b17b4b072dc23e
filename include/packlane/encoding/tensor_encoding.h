#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "packlane/base/shape.h"

namespace packlane {

/// A stretch of a block. When rows are interleaved, they take turns `unit` bytes at a time.
struct BlockField {
  int64_t bytes;
  int64_t unit;

  bool operator==(const BlockField&) const = default;
};

/// How values are stored: blocks of `block_elements` values along the last axis, in `block_bytes`.
class TensorEncoding {
 public:
  static TensorEncoding dense(int64_t bytes_per_element);
  /// A block-quantized type such as ggml's. `find_encoding` gives the built-in ones by name.
  static TensorEncoding blocks(std::string kind, int64_t block_elements, int64_t bits,
                               std::vector<BlockField> fields);
  /// Four 2-bit codes a byte, and after the last byte one f32 scale for the whole tensor.
  static TensorEncoding ternary_packed();
  /// One block is one vector of `vector_size` values, a multiple of 8 up to 512. `bits` is 2, 3, 4
  /// or 8. docs/kv-cache.md has the layouts.
  static TensorEncoding turbo_quant_polar(int64_t bits, int64_t vector_size);
  static TensorEncoding turbo_quant_polar_qjl(int64_t bits, int64_t vector_size);
  /// Bytes that Packlane carries without knowing their meaning.
  static TensorEncoding opaque(std::string name, int64_t byte_count);

  /// "Dense", "Q4_K", "TernaryPacked", "TurboQuantPolar", "TurboQuantPolarQjl", "Opaque".
  [[nodiscard]] const std::string& kind() const { return kind_; }
  /// The kind with its parameters, for people: "Dense(4)", "Q4_K".
  [[nodiscard]] std::string name() const;
  [[nodiscard]] const std::string& opaque_name() const { return opaque_name_; }
  /// 0 for Opaque, whose one block is the whole tensor.
  [[nodiscard]] int64_t block_elements() const { return block_elements_; }
  [[nodiscard]] int64_t block_bytes() const { return block_bytes_; }
  /// The width of one code, without the scales. 0 for Opaque.
  [[nodiscard]] int64_t bits() const { return bits_; }
  [[nodiscard]] const std::vector<BlockField>& fields() const { return fields_; }
  /// Bytes after the last block that belong to the tensor as a whole.
  [[nodiscard]] int64_t trailer_bytes() const { return trailer_bytes_; }

  [[nodiscard]] bool is_dense() const { return kind_ == "Dense"; }
  /// Whether each value is stored on its own, as in Dense and F8_E4M3. Kernels read such rows as
  /// they are.
  [[nodiscard]] bool is_per_element() const { return block_elements_ == 1; }
  [[nodiscard]] bool is_opaque() const { return kind_ == "Opaque"; }
  /// Whether each row of a tensor of this shape is a whole number of blocks.
  [[nodiscard]] bool divides_rows(const Shape& shape) const;

  bool operator==(const TensorEncoding&) const = default;

 private:
  TensorEncoding(std::string kind, int64_t block_elements, int64_t bits,
                 std::vector<BlockField> fields);

  std::string kind_;
  std::string opaque_name_;
  int64_t block_elements_;
  int64_t block_bytes_ = 0;
  int64_t bits_;
  int64_t trailer_bytes_ = 0;
  std::vector<BlockField> fields_;
};

}  // namespace packlane
