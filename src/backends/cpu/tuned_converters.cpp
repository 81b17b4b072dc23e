#include "backends/cpu/tuned_converters.h"

#include "hlo/converters.h"
#include "tensor/builtin_ops.h"
#include "ops/nn/fused_linear.h"

namespace packlane {
namespace {

SsaValues convert_gather(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const TensorSpec& table = operands[0].spec;
  const FormatKernels format(table);
  Dispatch dispatch(context);
  dispatch.call_share(
      format.object, format.entry("gather"),
      {dispatch.read(operands[0]), dispatch.read(operands[1]), dispatch.number(table.shape[0]),
       dispatch.number(table.shape[1]), dispatch.write(node.outputs[0]),
       dispatch.number(element_count(operands[1].spec.shape)),
       dispatch.read(optional_operand(operands, 2))});
  return dispatch.emit("gather", 1);
}

SsaValues convert_copy_slot(ConversionContext& context, const Node& node,
                            const SsaValues& operands) {
  const int64_t slots = node.attributes.integer("slots");
  Dispatch dispatch(context);
  const Dispatch::Argument places = dispatch.read(operands[2]);
  for (const SsaValue& cache : {operands[0], operands[1]}) {
    const Shape& shape = cache.spec.shape;
    dispatch.call_share("copy_slot", "packlane_copy_slot",
                        {dispatch.update(cache), places, dispatch.number(slots),
                         dispatch.number(shape[0] / slots), dispatch.number(shape[1]),
                         dispatch.number(cache.spec.stored_bytes() / (shape[0] * shape[1]))});
  }
  return dispatch.emit("copy_slot", 1);
}

}  // namespace

SsaValues convert_tuned(ConversionContext& context, const Node& node, const SsaValues& operands) {
  if (node.op == &kGatherOp) {
    return convert_gather(context, node, operands);
  }
  if (node.op == &kAttentionOp) {
    return convert_attention(context, node, operands);
  }
  if (node.op == &kCopySlotOp) {
    return convert_copy_slot(context, node, operands);
  }
  if (node.op == &kExpertsOp) {
    return convert_experts(context, node, operands);
  }
  if (!is_fused_linear(node.op)) {
    fail("there is no tuned kernel for the op");
  }
  return convert_linear(context, node, operands);
}

}  // namespace packlane
