// Where the rows of a batch belong, as a kernel reads that from the span.
#pragma once

#include "backends/gpu/language/launch.h"
#include "ops/nn/batch.h"

namespace packlane::gpu {

class Sequences {
 public:
  Sequences(Launch& launch, const BatchShape& batch, const SsaValue& span)
      : batch_(batch), span_(launch.read(span)) {}

  /// The rows that are not padding.
  [[nodiscard]] Scalar count() const { return clamp(span_[1], 0, batch_.rows); }

  [[nodiscard]] Scalar slot(Scalar row) const {
    return clamp(span_[has_any_slots() ? row + 2 : 2], 0, batch_.slots - 1);
  }

  [[nodiscard]] Scalar position(Scalar row) const {
    return maximum(has_any_slots() ? span_[row + (2 + batch_.rows)] : span_[0] + row, 0);
  }

  /// The position of the last row of the batch that is in the same sequence.
  [[nodiscard]] Scalar last_position(Scalar row) const {
    if (!has_any_slots()) {
      return position(count() - 1);
    }
    return loop(row, count(), 1, {position(row)}, [&](Scalar later, const Scalars& last) {
      return Scalars{select(equal(slot(later), slot(row)), position(later), last[0])};
    })[0];
  }

 private:
  [[nodiscard]] bool has_any_slots() const { return batch_.kind == BatchKind::kAnySlots; }

  BatchShape batch_;
  Buffer span_;
};

}  // namespace packlane::gpu
