#include "backends/cpu/dispatch.h"
#include "ops/nn/slots.h"

namespace packlane::cpu {
namespace {

SsaValues emit_copy_slot(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const int64_t slots = node.attributes.integer("slots");
  const TensorSpec& state = operands[0].spec;
  const int64_t part_bytes = state.stored_bytes() / state.shape[0];
  const bool is_positional = node.attributes.flag("positional");
  Dispatch dispatch(context);
  dispatch.call("copy_slot",
                kernels::CopySlot{
                    .state = dispatch.update(operands[0]),
                    .places = dispatch.read(operands[1]),
                    .slots = as_size(slots),
                    .parts = as_size(state.shape[0] / slots),
                    .part_bytes = as_size(part_bytes),
                    .position_bytes = as_size(is_positional ? part_bytes / state.shape[1] : 0)});
  return dispatch.emit("copy_slot", 1);
}

}  // namespace

std::vector<Kernel> copy_slot_kernels() {
  return {{.op = &kCopySlotOp, .emit = emit_copy_slot}};
}

}  // namespace packlane::cpu
