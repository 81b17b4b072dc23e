#include "packlane/runtime/sequence_memory.h"

#include <algorithm>

#include "base/text.h"

namespace packlane {
namespace {

Tensor index_vector(std::initializer_list<int64_t> values) {
  return {{std::ssize(values)}, std::vector<int32_t>(values.begin(), values.end())};
}

Tensor owned_copy(const Tensor& tensor) {
  const std::span<const std::byte> bytes = tensor.data().bytes().view;
  return Tensor(TensorData(tensor.shape(), tensor.dtype(),
                           SharedBytes::own(std::vector(bytes.begin(), bytes.end()))));
}

}  // namespace

SequenceMemory::SequenceMemory(const Manifest& manifest, Module& module)
    : module_(module), has_prompt_core_(manifest.has_prompt_core), slots_(manifest.slots()) {
  for (const StateInfo& state : manifest.states) {
    has_recurrent_state_ = has_recurrent_state_ || state.kind == StateKind::kRecurrent;
    if (state.kind == StateKind::kRing) {
      rings_.push_back(state);
    }
  }
}

std::span<const int32_t> SequenceMemory::tokens(int64_t slot) const {
  return slots_[checked(slot)].tokens;
}

int64_t SequenceMemory::as_from_a_prompt(int64_t slot) const {
  const Slot& held = slots_[checked(slot)];
  return has_prompt_core_ ? held.prefilled : std::ssize(held.tokens);
}

int64_t SequenceMemory::keepable(int64_t slot, int64_t length) const {
  const Slot& held = slots_[checked(slot)];
  const Checkpoint* saved = best_checkpoint(held, length);
  return std::max(reach(held.progress(), length),
                  saved != nullptr ? reach(saved->progress, length) : 0);
}

int64_t SequenceMemory::keep_prefix(int64_t slot, int64_t length) {
  const int64_t kept = keepable(slot, length);
  Slot& held = slots_[slot];
  if (kept == 0) {
    held = {};
    return 0;
  }
  if (reach(held.progress(), kept) < kept) {
    restore(slot, *best_checkpoint(held, kept));
  }
  held.tokens.resize(kept);
  held.prefilled = std::min(held.prefilled, kept);
  if (held.undo && held.undo->progress.length > kept) {
    held.undo.reset();
  }
  held.marks.erase(held.marks.upper_bound(kept), held.marks.end());
  for (Checkpoint& saved : held.checkpoints) {
    saved.progress.length = reach(saved.progress, kept);
  }
  std::erase_if(held.checkpoints,
                [](const Checkpoint& saved) { return saved.progress.length == 0; });
  return kept;
}

int64_t SequenceMemory::copy(int64_t source, int64_t destination, int64_t length) {
  const int64_t kept = keepable(source, length);
  if (checked(destination) != checked(source)) {
    slots_[destination] = {};
    module_.call("copy_slot", {index_vector({source, destination, kept})});
    slots_[destination] = slots_[source];
  }
  try {
    return keep_prefix(destination, kept);
  } catch (...) {
    // Its later tokens were not copied.
    slots_[destination] = {};
    throw;
  }
}

void SequenceMemory::checkpoint(int64_t slot) {
  Slot& held = slots_[checked(slot)];
  if (can_rewind_anywhere()) {
    return;
  }
  // The first is often the end of a system prompt, which many conversations share.
  if (held.checkpoints.size() == kMaxCheckpoints) {
    held.checkpoints.erase(held.checkpoints.begin() + 1);
  }
  held.checkpoints.push_back(save(slot));
}

void SequenceMemory::prepare_undo(int64_t slot) {
  Slot& held = slots_[checked(slot)];
  // A ring has room to take back all the rows of one call.
  if (has_recurrent_state_ &&
      (!held.undo || held.undo->progress.length != std::ssize(held.tokens))) {
    held.undo.reset();
    held.undo = save(slot);
  }
}

void SequenceMemory::mark(int64_t slot, int64_t length) {
  if (length > 0 && !can_rewind_anywhere()) {
    slots_[checked(slot)].marks.insert(length);
  }
}

int64_t SequenceMemory::room(int64_t slot, int64_t wanted) const {
  const Slot& held = slots_[checked(slot)];
  const auto next = held.marks.upper_bound(std::ssize(held.tokens));
  const bool stops = has_recurrent_state_ && next != held.marks.end();
  return stops ? std::min(wanted, *next - std::ssize(held.tokens)) : wanted;
}

void SequenceMemory::begin_write(int64_t slot, int64_t count) {
  Slot& held = slots_[checked(slot)];
  const int64_t length = std::ssize(held.tokens);
  if (reach(held.progress(), length) < length) {
    fail("slot ", slot, " cannot go on after a call that failed; keep a prefix of it first");
  }
  const Progress after = {length + count, std::max(held.written, length + count)};
  for (auto mark = held.marks.begin(); mark != held.marks.end() && *mark <= length;) {
    if (reach(after, *mark) == *mark) {
      ++mark;
      continue;
    }
    const bool is_saved = std::ranges::any_of(held.checkpoints, [&](const Checkpoint& saved) {
      return reach(saved.progress, *mark) == *mark;
    });
    if (!is_saved && reach(held.progress(), *mark) == *mark) {
      checkpoint(slot);
    }
    mark = held.marks.erase(mark);
  }
  held.written = after.written;
}

void SequenceMemory::end_write(int64_t slot, std::span<const int32_t> tokens, bool is_prompt) {
  Slot& held = slots_[checked(slot)];
  if (is_prompt && held.prefilled == std::ssize(held.tokens)) {
    held.prefilled += std::ssize(tokens);
  }
  held.tokens.insert(held.tokens.end(), tokens.begin(), tokens.end());
}

size_t SequenceMemory::checked(int64_t slot) const {
  if (slot < 0 || slot >= slots()) {
    fail("there is no slot ", slot, " among ", slots());
  }
  return static_cast<size_t>(slot);
}

int64_t SequenceMemory::reach(const Progress& progress, int64_t length) const {
  const int64_t kept = std::clamp<int64_t>(length, 0, progress.length);
  const int64_t taken_back = progress.written - kept;
  const auto has_lost_rows = [&](const StateInfo& ring) {
    return progress.written > ring.capacity && taken_back > ring.rewind;
  };
  return (has_recurrent_state_ && taken_back > 0) || std::ranges::any_of(rings_, has_lost_rows)
             ? 0
             : kept;
}

const SequenceMemory::Checkpoint* SequenceMemory::best_checkpoint(const Slot& slot,
                                                                  int64_t length) const {
  const Checkpoint* best = slot.undo ? &*slot.undo : nullptr;
  for (const Checkpoint& saved : slot.checkpoints) {
    if (best == nullptr || reach(saved.progress, length) >= reach(best->progress, length)) {
      best = &saved;
    }
  }
  return best;
}

SequenceMemory::Checkpoint SequenceMemory::save(int64_t slot) {
  Tensors values = module_.call("save_state", {index_vector({slot})});
  std::ranges::transform(values, values.begin(), owned_copy);
  return {slots_[slot].progress(), std::make_shared<const Tensors>(std::move(values))};
}

void SequenceMemory::restore(int64_t slot, const Checkpoint& checkpoint) {
  Tensors inputs = *checkpoint.values;
  inputs.push_back(index_vector({slot}));
  // If the call fails, no prefix can be trusted.
  slots_[slot].written = INT32_MAX;
  module_.call("load_state", inputs);
  slots_[slot].written = checkpoint.progress.written;
}

}  // namespace packlane
