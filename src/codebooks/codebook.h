// This layer holds only constants, so that a format's description and its kernel share one copy.
#pragma once

#include <cstddef>
#include <cstdint>

namespace packlane::codebooks {

/// Vectors of `kElementCount` small integers, each of which is one of a few levels.
template <size_t kEntryCount, size_t kElementCount>
struct Codebook {
  static constexpr size_t kEntries = kEntryCount;
  static constexpr size_t kElements = kElementCount;
  static constexpr size_t kLevelBits = 16 / kElements;

  /// Ascending, then zeros.
  int8_t levels[8];
  /// The number of each element's level, `kLevelBits` each, with the first element lowest.
  uint16_t entries[kEntries];
};

}  // namespace packlane::codebooks
