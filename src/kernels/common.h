// What all kernels share: how a batch is read, and how work is divided.
#pragma once

#include "kernels/simd/simd.h"

namespace packlane::kernels {

constexpr size_t smaller(size_t a, size_t b) {
  return a < b ? a : b;
}

constexpr size_t divide_up(size_t value, size_t divisor) {
  return (value + divisor - 1) / divisor;
}

/// A number from a tensor, forced into [0, limit].
constexpr size_t clamped(int32_t value, size_t limit) {
  return value < 0 ? 0 : smaller(static_cast<size_t>(value), limit);
}

constexpr size_t valid_rows(const Tokens& tokens) {
  return tokens.span == nullptr ? tokens.rows : clamped(tokens.span[1], tokens.rows);
}

struct Range {
  size_t first;
  size_t last;
};

/// One workgroup's part of `count` items, cut at multiples of `step`.
constexpr Range share(size_t count, size_t step, size_t group, size_t groups,
                      Shares shares = Shares::kEven) {
  const size_t steps = divide_up(count, step);
  const auto start_of = [&](size_t index) {
    const size_t left = groups - index;
    const size_t start = shares == Shares::kEven ? steps * index / groups
                                                 : steps - steps * left * left / (groups * groups);
    return smaller(start * step, count);
  };
  return {start_of(group), start_of(group + 1)};
}

/// Rows of a batch that follow each other in one slot.
struct Run {
  size_t slot;
  size_t position;
  Range rows;
};

/// Calls `visit` with each run of the rows that are not padding, in order.
template <class Visit>
void for_each_run(const Sequences& batch, const Visit& visit) {
  constexpr size_t kLastPosition = INT32_MAX;
  const int32_t* span = batch.tokens.span;
  const size_t count = valid_rows(batch.tokens);
  if (batch.kind != SpanKind::kAnySlots) {
    const size_t slot = batch.kind == SpanKind::kOneSlot ? clamped(span[2], batch.slots - 1) : 0;
    visit(Run{slot, clamped(span[0], kLastPosition), {0, count}});
    return;
  }
  const int32_t* slots = span + 2;
  const int32_t* positions = slots + batch.tokens.rows;
  for (size_t first = 0, last = 1; first < count; first = last++) {
    while (last < count && slots[last] == slots[first] &&
           positions[last] == int64_t{positions[last - 1]} + 1) {
      ++last;
    }
    visit(Run{clamped(slots[first], batch.slots - 1),
              clamped(positions[first], kLastPosition),
              {first, last}});
  }
}

}  // namespace packlane::kernels
