#include "hlo/tuned_converters.h"

#include "hlo/converters.h"
#include "tensor/builtin_ops.h"
#include "tensor/fused_linear.h"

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

}  // namespace

SsaValues convert_tuned(ConversionContext& context, const Node& node, const SsaValues& operands) {
  if (node.op == &kGatherOp) {
    return convert_gather(context, node, operands);
  }
  if (node.op == &kAttentionOp) {
    return convert_attention(context, node, operands);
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
