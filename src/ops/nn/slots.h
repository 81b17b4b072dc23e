// States that hold several sequences, one after another along their first axis.
#pragma once

#include "ops/nn/batch.h"

namespace packlane {

/// The spec of one slot of a state.
TensorSpec one_slot_of(TensorSpec state, int64_t slots);

/// The stored elements of one slot, [1, n]: bytes if the state is packed. `slot` is an i32 scalar.
Tensor read_slot(const Tensor& state, int64_t slots, const Tensor& slot);
/// The state with those of one slot replaced.
Tensor write_slot(const Tensor& state, int64_t slots, const Tensor& slot, const Tensor& stored);

/// `places` is i32 [3]: a source slot, a destination slot and a count. If the state is a KV cache
/// with a row for each position, only that many positions need to be copied.
Tensor copy_slot(const Tensor& state, const Tensor& places, int64_t slots, bool is_positional);

/// The operands are "state" and "places".
extern const Op kCopySlotOp;

/// Defines an op on a batch with slots in terms of the same op on one sequence. The operands whose
/// roles end in "cache" or "state" hold the slots. With `looks_ahead`, the count in a row's span
/// includes the later rows of its slot.
Tensors run_slot_by_slot(const Op& op, const NamedOperands<Tensor>& call, bool looks_ahead = false);

}  // namespace packlane
