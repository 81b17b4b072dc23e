// The calling convention of the CPU kernels: what an emitter and a kernel must agree on.
//
// A kernel is a C function that takes a struct of arguments, and does the share `group` of `groups`
// of its job. The struct names the function in `kName`. An emitter fills in the same struct, which
// is then stored word by word, so it must have no padding: its numbers are size_t and double.
#pragma once

#include <cstddef>
#include <cstdint>

/// The structs between these two must have no padding.
#define PACKLANE_BEGIN_ARGUMENTS \
  _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic error \"-Wpadded\"")
#define PACKLANE_END_ARGUMENTS _Pragma("GCC diagnostic pop")

namespace packlane::kernels {

template <class Arguments>
using Function = void(const Arguments& arguments, size_t group, size_t groups);

/// Rows whose blocks are interleaved in the kernel-feed order, one to a vector lane.
inline constexpr size_t kTileRows = 8;
/// Activations that share one scale.
inline constexpr size_t kGroupSize = 32;

// NOLINTBEGIN(performance-enum-size)

/// How a job is cut. Tapered shares shrink from the first to the last, so that workers who take
/// them in turn finish together even at different speeds.
enum class Shares : size_t { kEven, kTapered };

/// As BatchKind in ops/nn/batch.h, which describes the spans.
enum class SpanKind : size_t { kSequence, kOneSlot, kAnySlots };

// NOLINTEND(performance-enum-size)

PACKLANE_BEGIN_ARGUMENTS

/// The rows of a batch. Those from span[1] on are padding, and are neither read nor written. With
/// a null span every row counts.
struct Tokens {
  size_t rows;
  const int32_t* span;
};

/// The same for a kernel that needs each row's slot and position.
struct Sequences {
  Tokens tokens;
  SpanKind kind;
  size_t slots;
};

PACKLANE_END_ARGUMENTS

}  // namespace packlane::kernels
