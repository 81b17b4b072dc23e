#include "backends/cpu/dispatch.h"
#include "kernels/abi/matmul.h"
#include "tensor/builtin_ops.h"

namespace packlane::cpu {
namespace {

SsaValues emit_gather(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const NamedOperands<SsaValue> call(operands, node.attributes);
  const TensorSpec& table = call["table"].spec;
  Dispatch dispatch(context);
  dispatch.call(FormatKernels(table),
                kernels::Gather{.table = dispatch.read(call["table"]),
                                .ids = dispatch.read(call["ids"]),
                                .rows = as_size(table.shape[0]),
                                .columns = as_size(table.shape[1]),
                                .y = dispatch.write(node.outputs[0]),
                                .tokens = dispatch.tokens(element_count(call["ids"].spec.shape),
                                                          call.find("span"))});
  return dispatch.emit("gather", 1);
}

std::optional<Obstacle> gather_obstacle(const TensorSpecs& operands, const Attributes& attributes) {
  // The kernel's span counts ids, and the op's counts their first axis.
  if (operands[0].rank() != 2 || (operands.size() > 2 && operands[1].rank() != 1)) {
    return Obstacle{};
  }
  return matrix_obstacle(operands, attributes, {"table"});
}

}  // namespace

std::vector<Kernel> gather_kernels() {
  return {{.op = &kGatherOp, .emit = emit_gather, .obstacle = gather_obstacle}};
}

}  // namespace packlane::cpu
