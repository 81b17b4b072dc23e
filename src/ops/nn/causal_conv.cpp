#include "ops/nn/causal_conv.h"

#include "ops/nn/slots.h"
#include "packlane/tensor/layers.h"

namespace packlane {
namespace {

TensorSpecs infer_causal_conv(const TensorSpecs& operands, const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const Shape& x = call["x"].shape;
  const Shape& weight = call["weight"].shape;
  if (x.size() != 2 || weight.size() != 2 || weight[1] < 2) {
    fail("needs [rows, channels] and [channels, at least 2 taps]; got ", x, " and ", weight);
  }
  const BatchShape batch = BatchShape::of(attributes, x[0]);
  batch.check(call["span"]);
  for (const char* role : {"x", "input_gate", "output_gate"}) {
    require_floats(call, role, x);
  }
  require_floats(call, "weight", {x[1], weight[1]});
  require_floats(call, "bias", {x[1]});
  require_floats(call, "state", {batch.slots * (weight[1] - 1), x[1]});
  return {{x, DType::kF32}, call["state"]};
}

Tensors decompose_causal_conv(const Tensors& operands, const Attributes& attributes) {
  const NamedOperands<Tensor> call(operands, attributes);
  const Batch batch = Batch::of(call);
  if (batch.kind != BatchKind::kSequence) {
    return run_slot_by_slot(kCausalConvOp, call);
  }
  const Tensor earlier = select(equal(batch.position(), 0), 0, call["state"]);
  const Tensor inputs =
      concat({earlier, call.has("input_gate") ? call["x"] * call["input_gate"] : call["x"]}, 0);
  const Tensor taps = transpose(call["weight"]);
  Tensor y = call.has("bias") ? call["bias"] : full({}, 0);
  for (int64_t tap = 0; tap < taps.size(0); ++tap) {
    const Tensor rows = slice(inputs, 0, tap, tap + batch.rows);
    y = y + rows * slice(taps, 0, tap, tap + 1);
  }
  y = attributes.flag("silu") ? silu(y) : y;
  return {call.has("output_gate") ? y * call["output_gate"] : y,
          dynamic_slice(inputs, 0, batch.count(), earlier.size(0))};
}

}  // namespace

const Op kCausalConvOp = {
    .name = "causal_conv",
    .infer = infer_causal_conv,
    .decompose = decompose_causal_conv,
    .is_row_wise =
        [](const TensorSpecs&, const Attributes& attributes, size_t operand) {
          return has_role(attributes, operand, {"x", "input_gate", "output_gate"});
        },
    .updates = "state",
};

Tensors causal_conv(const Tensor& x, const CausalConv& conv, const Tensor& state,
                    const Batch& batch) {
  NamedOperands<Tensor> call({{"silu", int64_t{conv.has_silu}}});
  call.add("x", x).add("weight", conv.weight).add("bias", conv.bias);
  call.add("input_gate", conv.input_gate).add("output_gate", conv.output_gate);
  batch.add_to(call.add("state", state));
  return apply_op(kCausalConvOp, call);
}

}  // namespace packlane
