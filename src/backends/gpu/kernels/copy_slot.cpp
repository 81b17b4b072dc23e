#include "backends/gpu/language/launch.h"
#include "base/arithmetic.h"
#include "ops/nn/slots.h"
#include "packlane/graph/graph.h"

namespace packlane::gpu {
namespace {

/// A thread copies a word. The parts of a slot, such as its heads, lie one after another.
SsaValues emit_copy_slot(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const int64_t slots = node.attributes.integer("slots");
  const TensorSpec& spec = operands[0].spec;
  const int64_t words = spec.stored_bytes() / slots / 4;
  const int64_t part_bytes = spec.stored_bytes() / spec.shape[0];
  Launch launch(context, {divide_up(words, profile_of(context).threads)});
  const Buffer places = launch.read(operands[1]);
  const Buffer state = launch.update(operands[0]);
  const Scalar word = launch.workgroup(0) * launch.threads() + launch.thread();
  Scalar is_needed = less(word, words);
  if (node.attributes.flag("positional") && part_bytes % 4 == 0) {
    const Scalar position = word % (part_bytes / 4) * 4 / (part_bytes / spec.shape[1]);
    is_needed = is_needed & less(position, places[2]);
  }
  const auto in_slot = [&](int place) { return clamp(places[place], 0, slots - 1) * words + word; };
  when(is_needed, [&] { state.store(in_slot(1), state.word(in_slot(0))); });
  return launch.finish("copy_slot");
}

std::optional<Obstacle> copy_slot_obstacle(const TensorSpecs& operands,
                                           const Attributes& attributes) {
  const bool has_whole_words = operands[0].stored_bytes() / attributes.integer("slots") % 4 == 0;
  return has_whole_words && operands[0].stored_order() == BlockOrder::row_major()
             ? std::nullopt
             : std::optional(Obstacle{});
}

}  // namespace

std::vector<Kernel> copy_slot_kernels() {
  return {{&kCopySlotOp, emit_copy_slot, copy_slot_obstacle}};
}

}  // namespace packlane::gpu
