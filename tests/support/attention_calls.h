// Attention as a layer runs it: the cache is written, and then read.
#pragma once

#include "ops/nn/attention.h"
#include "ops/nn/heads.h"
#include "ops/nn/kv_cache.h"
#include "tensor/storage.h"

namespace packlane::testing {

/// The kind of the batch follows from the size of its span.
inline Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values,
                        KvCache& cache, const Tensor& span, const AttentionOptions& options,
                        int64_t slots = 1) {
  const BatchKind with_slots = span.size(0) == 3 ? BatchKind::kOneSlot : BatchKind::kAnySlots;
  const Batch batch = {{queries.size(0), slots == 1 ? BatchKind::kSequence : with_slots, slots},
                       span};
  cache = cache_write(cache, keys, values, batch);
  return attend(queries, cache, batch, options);
}

inline Tensor empty_cache(std::string_view type, const Shape& shape) {
  return empty_state(kv_cache_spec(type, shape));
}

}  // namespace packlane::testing
