// A format's decoder, rewritten so that it moves nothing: each value of a block is one element-wise
// formula of some of the block's bytes. Compilers can fuse that into a product.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "packlane/tensor/format.h"
#include "packlane/tensor/op.h"

namespace packlane {

/// A number for each value of a block: `start`, plus `steps[i]` for each step along axis i.
struct Ramp {
  int64_t start;
  std::vector<int64_t> steps;
};

/// Its operands are values, each followed by an i32 mask that is -1 where that value is the result.
extern const Op kBlendOp;

class BlockFormula {
 public:
  /// Nothing unless the decoder has terms, which pick bytes at regular distances.
  static std::optional<BlockFormula> of(const Format& format);

  /// The values of a block as a box, in which every read of bytes is a ramp. The last axis has at
  /// most 4 values, if it can be split.
  [[nodiscard]] const Shape& axes() const { return axes_; }
  /// The offsets of the bytes that it reads. Those of a trailer follow the block's.
  [[nodiscard]] std::vector<Ramp> reads() const;

  /// The values, as f32 of a `shape` that has `axes()` from `first_axis` on. `read` gives i8 that
  /// broadcast to this shape.
  [[nodiscard]] Tensor values(const Shape& shape, int64_t first_axis,
                              const std::function<Tensor(const Ramp&)>& read) const;

  /// An op on earlier terms, or without one a read or a constant.
  struct Term {
    const Op* op = nullptr;
    Attributes attributes = {};
    std::vector<size_t> operands = {};
    /// For each value of the block, the offset of the byte that is read.
    std::vector<int32_t> offsets = {};
    /// The constant for each value of the block, or the table that the op looks up.
    std::optional<Tensor> constant = std::nullopt;
  };

  /// The last term is the result. Nothing if the decoder does more than pick bytes, work on them
  /// one by one, and look them up in tables. It must give f32 [blocks, `values`].
  static std::optional<std::vector<Term>> terms_of(
      const TensorEncoding& encoding, const std::function<Tensor(const Blocks&)>& decode,
      int64_t values);

 private:
  BlockFormula(std::vector<Term> terms, Shape axes)
      : terms_(std::move(terms)), axes_(std::move(axes)) {}

  std::vector<Term> terms_;
  Shape axes_;
};

}  // namespace packlane
