// The linear recurrences of the gated delta net and of Mamba-2.
//
// Each value head has a matrix S [key size, value size], which starts as zeros at position 0. A
// token has a time step dt = softplus(step + step_bias) for each head, and first decays S by exp(dt
// * decay_rate). It then adds key x update to S, and reads query . S. Several value heads may share
// a key head.
#pragma once

#include "ops/nn/batch.h"

namespace packlane {

/// All are f32.
struct RecurrenceInputs {
  /// Queries and keys [rows, key heads * key size], and values [rows, value heads * value size],
  /// side by side in the order that each op states.
  Tensor mixed;
  /// [rows, value heads]
  Tensor steps;
  /// [value heads] each. A rate is negative.
  Tensor step_bias;
  Tensor decay_rate;
  /// Shaped like the values. Its SiLU multiplies the result.
  Tensor gate;
  /// [slots * value heads, key size, value size]
  Tensor state;
};

struct DeltaRule {
  /// f32 [rows, value heads]. The update is sigmoid(beta) * (value - key . S).
  Tensor beta;
  /// f32 [value size]. Each head's result goes through this RMS norm before its gate.
  Tensor norm;
  /// For that norm, and for bringing queries and keys to length 1.
  double epsilon = 0;
  /// Whether value head h takes key head h modulo their count. If not, neighbours share one.
  bool tiles_key_heads = false;
};

/// `mixed` is queries, keys, values. Queries are also divided by the root of their size. Gives the
/// result and the new state.
Tensors delta_rule(const RecurrenceInputs& inputs, const DeltaRule& rule, const Batch& batch);

/// `mixed` is values, keys, queries, which Mamba-2 calls x, B and C. The update is dt * value, and
/// `skip` [value heads] times the value is added to the result before its gate.
Tensors selective_scan(const RecurrenceInputs& inputs, const Tensor& skip, const Batch& batch);

/// The operands are named as the arguments and the members above.
extern const Op kDeltaRuleOp;
extern const Op kSelectiveScanOp;

/// Whether a call is one of the delta rule, whose update first takes off what the key reads.
template <class T>
bool corrects_state(const NamedOperands<T>& call) {
  return call.has("beta");
}

/// What each token brings to the state: queries and keys [rows, value heads, key size, 1], values
/// [rows, value heads, 1, value size], and decays and rates of writing [rows, value heads, 1, 1].
Tensors recurrence_steps(const NamedOperands<Tensor>& call);
/// The op's result from what the queries have read, which is shaped like those values.
Tensor recurrence_output(const NamedOperands<Tensor>& call, const Tensor& read);

/// The sizes that follow from the operands of one of those ops.
struct RecurrenceSizes {
  /// Throws if the operands do not fit each other.
  explicit RecurrenceSizes(const NamedOperands<TensorSpec>& call);

  BatchShape batch;
  int64_t key_heads = 0;
  int64_t value_heads = 0;
  int64_t key_size = 0;
  int64_t value_size = 0;
};

}  // namespace packlane
