#include "ops/nn/recurrence.h"

#include <cmath>

#include "ops/nn/heads.h"
#include "ops/nn/slots.h"
#include "ops/primitive/loops.h"
#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

/// One token. The operands are its queries and keys [1, heads, key size, 1], its values
/// [1, heads, 1, value size], its decays and its rates of writing [1, heads, 1, 1], and the state.
const Op kRecurrenceStepOp = {
    .name = "recurrence_step",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      return {{operands[2].shape}, {operands[5].shape}};
    },
    .decompose = [](const Tensors& operands, const Attributes& attributes) -> Tensors {
      const Tensor decayed = operands[5] * operands[3];
      Tensor update = operands[2];
      if (attributes.flag("corrects")) {
        update = update - reduce_sum(decayed * operands[1], {2}, true);
      }
      const Tensor state = decayed + operands[1] * (update * operands[4]);
      return {reduce_sum(state * operands[0], {2}, true), reshape(state, operands[5].shape())};
    },
};

/// A recurrence's operands with an axis for the value heads.
class Heads {
 public:
  explicit Heads(const NamedOperands<Tensor>& call)
      : call_(call), sizes_({specs_of(call.values()), call.attributes}) {}

  [[nodiscard]] int64_t key_width() const { return sizes_.key_heads * sizes_.key_size; }
  [[nodiscard]] int64_t value_width() const { return sizes_.value_heads * sizes_.value_size; }

  /// [rows, value heads, key size, 1]
  [[nodiscard]] Tensor of_keys(const Tensor& x) const {
    const int64_t rows = sizes_.batch.rows;
    const int64_t sharing = sizes_.value_heads / sizes_.key_heads;
    const bool tiles = call_.attributes.flag("tiles_key_heads");
    const Shape own = {rows, tiles ? 1 : sizes_.key_heads, tiles ? sizes_.key_heads : 1,
                       sizes_.key_size};
    Shape shared = own;
    shared[tiles ? 1 : 2] = sharing;
    return reshape(broadcast_to(reshape(x, own), shared), {rows, sizes_.value_heads, -1, 1});
  }

  /// [rows, value heads, 1, value size or 1]
  [[nodiscard]] Tensor of_values(const Tensor& x) const {
    return reshape(x, {sizes_.batch.rows, sizes_.value_heads, 1, -1});
  }

  [[nodiscard]] Tensor time_steps() const {
    const Tensor x = call_["steps"] + call_["step_bias"];
    const Tensor small = exp(-abs(x));
    // The series keeps the digits that 1 + small would lose.
    const Tensor series = small * (1 - small * (0.5 - small / 3));
    return maximum(x, 0) + select(less(small, 0.01), series, log(1 + small));
  }

 private:
  const NamedOperands<Tensor>& call_;
  RecurrenceSizes sizes_;
};

/// The parts of "mixed" in the order queries, keys, values, each with an axis for the value heads.
Tensors mixed_heads(const NamedOperands<Tensor>& call) {
  const Heads heads(call);
  if (corrects_state(call)) {
    const Tensors parts =
        split(call["mixed"], {heads.key_width(), heads.key_width(), heads.value_width()});
    return {heads.of_keys(parts[0]), heads.of_keys(parts[1]), heads.of_values(parts[2])};
  }
  const Tensors parts =
      split(call["mixed"], {heads.value_width(), heads.key_width(), heads.key_width()});
  return {heads.of_keys(parts[2]), heads.of_keys(parts[1]), heads.of_values(parts[0])};
}

Tensors decompose_recurrence(const Tensors& operands, const Attributes& attributes) {
  const NamedOperands<Tensor> call(operands, attributes);
  const Batch batch = Batch::of(call);
  if (batch.kind != BatchKind::kSequence) {
    return run_slot_by_slot(corrects_state(call) ? kDeltaRuleOp : kSelectiveScanOp, call);
  }
  Tensors inputs = recurrence_steps(call);
  const Tensor state = select(equal(batch.position(), 0), 0, call["state"]);
  const Attributes settings = {{"corrects", int64_t{corrects_state(call)}}};
  if (batch.rows == 1) {
    inputs.push_back(state);
  }
  const Tensors results =
      batch.rows == 1 ? apply_op(kRecurrenceStepOp, inputs, settings)
                      : scan(kRecurrenceStepOp, settings, {}, inputs, {state}, batch.count());
  return {recurrence_output(call, results[0]), results[1]};
}

constexpr Op recurrence_op(std::string_view name) {
  return {
      .name = name,
      .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
        const NamedOperands<TensorSpec> call(operands, attributes);
        const RecurrenceSizes sizes(call);
        return {{{sizes.batch.rows, sizes.value_heads * sizes.value_size}}, call["state"]};
      },
      .decompose = decompose_recurrence,
      .is_row_wise =
          [](const TensorSpecs&, const Attributes& attributes, size_t operand) {
            return has_role(attributes, operand, {"mixed", "steps", "gate", "beta"});
          },
      .updates = "state",
      .scratch_bytes =
          [](const TensorSpecs& operands, const Attributes& attributes) {
            const RecurrenceSizes sizes({operands, attributes});
            return 2 * sizes.value_heads * sizes.key_size * (sizes.value_size + sizes.batch.rows) *
                   size_of(DType::kF32);
          },
  };
}

Tensors apply_recurrence(const Op& op, NamedOperands<Tensor>& call, const RecurrenceInputs& inputs,
                         const Batch& batch) {
  call.add("steps", inputs.steps)
      .add("step_bias", inputs.step_bias)
      .add("decay_rate", inputs.decay_rate);
  batch.add_to(call.add("gate", inputs.gate).add("state", inputs.state));
  return apply_op(op, call);
}

}  // namespace

const Op kDeltaRuleOp = recurrence_op("delta_rule");
const Op kSelectiveScanOp = recurrence_op("selective_scan");

Tensors recurrence_steps(const NamedOperands<Tensor>& call) {
  const Heads heads(call);
  Tensors steps = mixed_heads(call);
  if (corrects_state(call)) {
    const auto of_length = [&call](const Tensor& x, double length) {
      return x * (rsqrt(reduce_sum(x * x, {2}, true) + call.attributes.number("epsilon")) * length);
    };
    steps[0] = of_length(steps[0], 1 / std::sqrt(call["state"].size(1)));
    steps[1] = of_length(steps[1], 1);
  }
  const Tensor time_steps = heads.time_steps();
  steps.push_back(heads.of_values(exp(time_steps * call["decay_rate"])));
  steps.push_back(heads.of_values(corrects_state(call) ? sigmoid(call["beta"]) : time_steps));
  return steps;
}

Tensor recurrence_output(const NamedOperands<Tensor>& call, const Tensor& read) {
  const Tensor y = corrects_state(call)
                       ? rms_norm(read, call["norm"], call.attributes.number("epsilon"))
                       : read + mixed_heads(call)[2] * reshape(call["skip"], {-1, 1, 1});
  return reshape(y, call["gate"].shape()) * silu(call["gate"]);
}

RecurrenceSizes::RecurrenceSizes(const NamedOperands<TensorSpec>& call) {
  const Shape& mixed = call["mixed"].shape;
  const Shape& state = call["state"].shape;
  if (mixed.size() != 2 || state.size() != 3) {
    fail("rows ", mixed, " do not fit a state ", state);
  }
  batch = BatchShape::of(call.attributes, mixed[0]);
  batch.check(call["span"]);
  value_heads = one_slot_of(call["state"], batch.slots).shape[0];
  key_size = state[1];
  value_size = state[2];
  key_heads = (mixed[1] - value_heads * value_size) / (2 * key_size);
  if (key_heads < 1 || value_heads % key_heads != 0) {
    fail("rows ", mixed, " do not fit a state ", state);
  }
  require_floats(call, "mixed", {batch.rows, 2 * key_heads * key_size + value_heads * value_size});
  require_floats(call, "gate", {batch.rows, value_heads * value_size});
  require_floats(call, "norm", {value_size});
  require_floats(call, "state", state);
  for (const char* role : {"steps", "beta"}) {
    require_floats(call, role, {batch.rows, value_heads});
  }
  for (const char* role : {"step_bias", "decay_rate", "skip"}) {
    require_floats(call, role, {value_heads});
  }
}

Tensors delta_rule(const RecurrenceInputs& inputs, const DeltaRule& rule, const Batch& batch) {
  NamedOperands<Tensor> call(
      {{"epsilon", rule.epsilon}, {"tiles_key_heads", int64_t{rule.tiles_key_heads}}});
  call.add("mixed", inputs.mixed).add("beta", rule.beta).add("norm", rule.norm);
  return apply_recurrence(kDeltaRuleOp, call, inputs, batch);
}

Tensors selective_scan(const RecurrenceInputs& inputs, const Tensor& skip, const Batch& batch) {
  NamedOperands<Tensor> call;
  return apply_recurrence(kSelectiveScanOp, call.add("mixed", inputs.mixed).add("skip", skip),
                          inputs, batch);
}

}  // namespace packlane
