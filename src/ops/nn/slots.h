// A KV cache that holds several sequences. It is [slots * kv_heads, context, head_size], and a span
// that is longer than i32 [2] says where in it a batch belongs:
//
//   [position, count, slot]                             the rows follow each other in one slot
//   [0, count, each row's slot, each row's position]    every row goes on with a slot of its own
//
// The count keeps its place, so ops that work row by row need not know about slots.
#pragma once

#include "packlane/tensor/op.h"
#include "ops/nn/decoder_ops.h"

namespace packlane {

enum class SpanKind : uint8_t { kPlain, kOneSlot, kSlotForEachRow };

int64_t span_size(SpanKind kind, int64_t rows);
/// Throws unless it is a span for a batch of that many rows.
SpanKind span_kind(const TensorSpec& span, int64_t rows);

/// i32 [rows]: the position of each row in its sequence.
Tensor row_positions(const Tensor& span, int64_t rows);

/// How many slots the caches among the operands of attention have.
int64_t slot_count(const TensorSpec& keys, const TensorSpec& cache);

/// `places` is i32 [3]: a source slot, a destination slot and a count. The destination then starts
/// with that many of the source's positions, and its later ones are undefined.
KvCache copy_slot(const KvCache& cache, const Tensor& places, int64_t slots);

/// The attention op where its span names slots, in terms of the op on one sequence.
TensorSpecs infer_slot_attention(const TensorSpecs& operands, const Attributes& attributes);
Tensors decompose_slot_attention(const Tensors& operands, const Attributes& attributes);

}  // namespace packlane
