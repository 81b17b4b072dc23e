#pragma once

#include <memory>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "packlane/runtime/manifest.h"
#include "packlane/runtime/module.h"

namespace packlane {

/// Knows which tokens each slot of a module's states holds, and how far each can be rewound.
///
/// A ring or a recurrent state cannot go back to every prefix. Checkpoints of those are kept in the
/// host's memory, and a slot that has none early enough starts afresh.
class SequenceMemory {
 public:
  static constexpr size_t kMaxCheckpoints = 3;

  /// The module must outlive it.
  SequenceMemory(const Manifest& manifest, Module& module);

  [[nodiscard]] int64_t slots() const { return std::ssize(slots_); }
  [[nodiscard]] std::span<const int32_t> tokens(int64_t slot) const;
  /// Whether all states are positional, so that no prefix needs a checkpoint.
  [[nodiscard]] bool can_rewind_anywhere() const { return !has_recurrent_state_ && rings_.empty(); }
  /// Whether taking a token back means running some of those before it again.
  [[nodiscard]] bool has_recurrent_state() const { return has_recurrent_state_; }
  /// How many of a slot's first tokens have left the bits that they would as a prompt.
  [[nodiscard]] int64_t as_from_a_prompt(int64_t slot) const;

  /// How many of its first `length` tokens a slot could keep.
  [[nodiscard]] int64_t keepable(int64_t slot, int64_t length) const;
  /// Keeps that many, from a checkpoint if need be, forgets the rest, and gives their number.
  int64_t keep_prefix(int64_t slot, int64_t length);
  /// Gives `destination` what `keep_prefix` would leave of `source`, and gives its length.
  int64_t copy(int64_t source, int64_t destination, int64_t length);
  /// Saves the slot as it is now. A module whose states are all positional needs nothing saved.
  void checkpoint(int64_t slot);
  /// Comes before a write that may be taken back in part. The slot can then keep at least its
  /// present tokens, until the next call of this.
  void prepare_undo(int64_t slot);
  /// Asks that a prefix of this length stay keepable, once the slot has reached it. A checkpoint is
  /// made only when a write would lose it.
  void mark(int64_t slot, int64_t length);

  /// How many of `wanted` more tokens the next call may take.
  [[nodiscard]] int64_t room(int64_t slot, int64_t wanted) const;
  /// These two go around each call that writes to a slot. If the call fails, the second is left
  /// out.
  void begin_write(int64_t slot, int64_t count);
  void end_write(int64_t slot, std::span<const int32_t> tokens, bool is_prompt);

 private:
  /// How far the states have come. They may have been written past the tokens that still count.
  struct Progress {
    int64_t length = 0;
    int64_t written = 0;
  };

  struct Checkpoint {
    Progress progress;
    std::shared_ptr<const Tensors> values;
  };

  struct Slot {
    std::vector<int32_t> tokens;
    int64_t written = 0;
    /// How many of the first tokens all went through `prefill`.
    int64_t prefilled = 0;
    std::vector<Checkpoint> checkpoints;
    std::optional<Checkpoint> undo;
    std::set<int64_t> marks;

    [[nodiscard]] Progress progress() const { return {std::ssize(tokens), written}; }
  };

  [[nodiscard]] size_t checked(int64_t slot) const;
  /// How many of the first `length` tokens states with this progress can go on from.
  [[nodiscard]] int64_t reach(const Progress& progress, int64_t length) const;
  [[nodiscard]] const Checkpoint* best_checkpoint(const Slot& slot, int64_t length) const;
  Checkpoint save(int64_t slot);
  void restore(int64_t slot, const Checkpoint& checkpoint);

  Module& module_;
  std::vector<StateInfo> rings_;
  bool has_recurrent_state_ = false;
  bool has_prompt_core_;
  std::vector<Slot> slots_;
};

}  // namespace packlane
