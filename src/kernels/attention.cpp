// Causal attention over a KV cache, with the rotary embedding and the cache write folded in.
#include "kernels/cache_f16.h"

namespace packlane::kernels {
namespace {

struct Problem {
  const float* cosines;
  const float* sines;
  uint8_t* key_cache;
  uint8_t* value_cache;
  size_t heads;
  size_t kv_heads;
  size_t head_size;
  size_t context;
  size_t rotary_pairs;
  Pairing pairing;
  size_t position;
};

void rotate(const Problem& problem, size_t token, const float* __restrict head,
            float* __restrict out) {
  const size_t pairs = problem.rotary_pairs;
  for (size_t i = 2 * pairs / kLanes * kLanes; i < problem.head_size; i += kLanes) {
    store(out + i, load<Floats>(head + i));
  }
  if (pairs == 0) {
    return;
  }
  const float* cosines = problem.cosines + token * pairs;
  const float* sines = problem.sines + token * pairs;
  const auto turn = [&](size_t pair, size_t first, size_t second) {
    out[first] = head[first] * cosines[pair] - head[second] * sines[pair];
    out[second] = head[first] * sines[pair] + head[second] * cosines[pair];
  };
  if (problem.pairing == Pairing::kAdjacent) {
    for (size_t pair = 0; pair < pairs; ++pair) {
      turn(pair, 2 * pair, 2 * pair + 1);
    }
  } else {
    for (size_t pair = 0; pair < pairs; ++pair) {
      turn(pair, pair, pair + pairs);
    }
  }
}

uint8_t* cache_of(const Problem& problem, uint8_t* caches, size_t kv_head) {
  return caches + kv_head * problem.context * HalfCache::vector_bytes(problem.head_size);
}

void append(const Problem& problem, const float* keys, const float* values, size_t kv_head,
            size_t token) {
  const size_t size = problem.head_size;
  const size_t source = (token * problem.kv_heads + kv_head) * size;
  const size_t position = problem.position + token;
  float key[kMaxHeadSize];
  rotate(problem, token, keys + source, key);
  HalfCache::write_key(cache_of(problem, problem.key_cache, kv_head), position, key, size);
  HalfCache::write_value(cache_of(problem, problem.value_cache, kv_head), position, values + source,
                         size);
}

/// Decodes each block of the cache once for all the rows.
void attend_decoded(QueryRows& rows, const uint8_t* keys, const uint8_t* values,
                    const HeadShape& shape) {
  // What a block leaves unwritten goes only into results that are masked or dropped.
  alignas(kCacheLine) float block[kBlockFloats];
  for (size_t first = 0; first < rows.visible(); first += shape.block_keys) {
    const Range range = {first, smaller(first + shape.block_keys, rows.visible())};
    HalfCache::decode_keys(keys, range, shape, block);
    rows.score(FloatBlock{block, shape.block_keys}, first);
    HalfCache::decode_values(values, range, shape, block);
    rows.mix(FloatBlock{block, shape.padded_size}, first);
  }
}

void attend_in_place(QueryRows& rows, const uint8_t* keys, const uint8_t* values,
                     const HeadShape& shape) {
  for (size_t first = 0; first < rows.visible(); first += shape.block_keys) {
    rows.score(HalfBlock<true>(keys, first, shape), first);
    rows.mix(HalfBlock<false>(values, first, shape), first);
  }
}

/// `range` counts the KV head's query rows token by token, and within a token head by head.
void attend(const Problem& problem, const float* queries, float scale, size_t kv_head, Range range,
            float* y) {
  const HeadShape shape(problem.head_size);
  const size_t sharing = problem.heads / problem.kv_heads;
  const auto offset_of = [&](size_t row) {
    return (row / sharing * problem.heads + kv_head * sharing + row % sharing) * shape.size;
  };
  QueryRows rows(shape);
  for (size_t row = range.first; row < range.last; ++row) {
    float* query = rows.add(problem.position + row / sharing + 1);
    rotate(problem, row / sharing, queries + offset_of(row), query);
    for (size_t i = 0; i < shape.size; i += kLanes) {
      store(query + i, load<Floats>(query + i) * (scale * kLog2OfE));
    }
  }

  const uint8_t* keys = cache_of(problem, problem.key_cache, kv_head);
  const uint8_t* values = cache_of(problem, problem.value_cache, kv_head);
  if (range.last - range.first <= QueryRows::kFewRows && shape.size == shape.padded_size) {
    attend_in_place(rows, keys, values, shape);
  } else {
    attend_decoded(rows, keys, values, shape);
  }

  for (size_t row = range.first; row < range.last; ++row) {
    rows.write_result(row - range.first, y + offset_of(row));
  }
}

}  // namespace

PACKLANE_ENTRY_POINT void packlane_attention(
    const float* queries, const float* keys, const float* values, const float* cosines,
    const float* sines, uint8_t* key_cache, uint8_t* value_cache, const int32_t* span, float* y,
    size_t tokens, size_t heads, size_t kv_heads, size_t head_size, size_t context,
    size_t rotary_pairs, size_t pairing, float scale, size_t group, size_t groups) {
  const size_t position = clamped(span[0], context);
  const size_t count = smaller(valid_rows(span, tokens), context - position);
  const Problem problem = {
      cosines,  sines,     key_cache, value_cache,  heads,
      kv_heads, head_size, context,   rotary_pairs, static_cast<Pairing>(pairing),
      position};
  if (queries == nullptr) {
    const Range range = share(kv_heads * count, 1, group, groups);
    for (size_t item = range.first; item < range.last; ++item) {
      append(problem, keys, values, item / count, item % count);
    }
    return;
  }
  const size_t rows_per_head = count * (heads / kv_heads);
  const Range range = share(kv_heads * rows_per_head, 1, group, groups);
  for (size_t row = range.first; row < range.last;) {
    const size_t kv_head = row / rows_per_head;
    const size_t first = row % rows_per_head;
    const size_t taken =
        smaller(smaller(HeadShape(head_size).max_rows, rows_per_head - first), range.last - row);
    if (keys != nullptr) {
      // Workgroups that share a KV head each write the same bytes before they read them.
      append(problem, keys, values, kv_head, 0);
    }
    attend(problem, queries, scale, kv_head, {first, first + taken}, y);
    row += taken;
  }
}

}  // namespace packlane::kernels
