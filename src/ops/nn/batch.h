// The rows that one call of a model works on.
//
// Shapes are static, so a batch has a fixed number of rows, of which the last may be padding. Its
// span, an i32 vector, says where the others belong. The count is always its second element, so
// ops that work row by row need not know the kind.
#pragma once

#include "tensor/named_operands.h"

namespace packlane {

enum class BatchKind : uint8_t {
  /// [position, count]: the rows follow each other in the only sequence.
  kSequence,
  /// [position, count, slot]: the same in one of several sequences.
  kOneSlot,
  /// [0, count, each row's slot, each row's position]. The rows of one slot are in order.
  kAnySlots,
};

/// What is known of a batch when it is compiled.
struct BatchShape {
  int64_t rows = 1;
  BatchKind kind = BatchKind::kSequence;
  /// How many sequences the states hold, one after another along their first axis.
  int64_t slots = 1;

  /// The shape that an op's attributes state.
  static BatchShape of(const Attributes& attributes, int64_t rows);
  [[nodiscard]] TensorSpec span_spec() const;
  /// Throws unless `span` fits.
  void check(const TensorSpec& span) const;
};

struct Batch : BatchShape {
  Tensor span;

  /// The batch of a call whose first operand has the rows.
  static Batch of(const NamedOperands<Tensor>& call);
  /// Gives the call the operand "span", and the attributes that `of` reads.
  void add_to(NamedOperands<Tensor>& call) const;

  /// The position of the first row, as an i32 scalar. A batch of kAnySlots has none.
  [[nodiscard]] Tensor position() const;
  /// The number of rows that are not padding, as an i32 scalar.
  [[nodiscard]] Tensor count() const;
  /// i32 [rows]: each row's position in its sequence.
  [[nodiscard]] Tensor positions() const;
  /// The last row that is not padding, as a batch of its own.
  [[nodiscard]] Batch last_row() const;
};

/// x, with the promise that nobody reads what later ops compute from its padding rows.
Tensor valid_rows(const Tensor& x, const Batch& batch);

extern const Op kValidRowsOp;

}  // namespace packlane
