// What a model remembers of a sequence from one call to the next.
#pragma once

#include <cstdint>
#include <string>

namespace packlane {

enum class StateKind : uint8_t {
  /// It has a row for each position, so a sequence can go on from any of its prefixes.
  kPositional,
  /// It has rows only for the latest positions, as a layer with a window needs.
  kRing,
  /// It sums up all positions, so a sequence can go on only from its end.
  kRecurrent,
};

/// One tensor of state. Its first axis holds one slot after another.
struct StateInfo {
  std::string name;
  StateKind kind = StateKind::kPositional;
  /// Of all slots.
  int64_t bytes = 0;
  /// The positions that it has rows for. 0 if it is recurrent.
  int64_t capacity = 0;
  /// How many of the latest positions a full ring can take back.
  int64_t rewind = 0;
};

}  // namespace packlane
