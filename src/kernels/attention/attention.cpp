// Attention over a KV cache, with head norms, the rotary embedding and the cache write folded in.
#include "kernels/attention/cache.h"

namespace packlane::kernels {
namespace {

struct Problem {
  /// The keys that the batch's token sees.
  [[nodiscard]] Range visible_from(size_t token) const {
    const size_t end = position + (bidirectional ? count : token + 1);
    return {window == 0 ? 0 : end - smaller(window, end), end};
  }

  const float* query_norm;
  const float* key_norm;
  const float* cosines;
  const float* sines;
  Cache keys;
  Cache values;
  size_t heads;
  size_t kv_heads;
  size_t head_size;
  size_t context;
  size_t rotary_pairs;
  Pairing pairing;
  float epsilon;
  float scale;
  float soft_cap;
  size_t window;
  bool bidirectional;
  size_t position;
  size_t count;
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

/// Takes a query or a key through its norm, if it has one, and its rotation.
void prepare_head(const Problem& problem, size_t token, const float* head, const float* norm,
                  float* out) {
  float normed[kMaxHeadSize];
  if (norm != nullptr) {
    const InputRow row(head, norm, problem.epsilon, problem.head_size);
    for (size_t i = 0; i < problem.head_size; i += kLanes) {
      store(normed + i, row.vector_at(i));
    }
    head = normed;
  }
  rotate(problem, token, head, out);
}

/// The tokens lie within one period of anchors.
__attribute__((noinline)) void append(const Problem& problem, const float* keys,
                                      const float* values, size_t kv_head, Range tokens) {
  const Cache key_cache = problem.keys.of_head(kv_head, problem.context);
  const Cache value_cache = problem.values.of_head(kv_head, problem.context);
  float anchor[kMaxDecodedSize];
  bool has_anchor = false;
  for (size_t token = tokens.first; token < tokens.last; ++token) {
    const size_t source = (token * problem.kv_heads + kv_head) * problem.head_size;
    const size_t position = problem.position + token;
    const size_t phase = position % turbo_quant::kAnchorPeriod;
    if (key_cache.is_quantized() && !has_anchor && phase >= turbo_quant::kAnchorKeys) {
      key_cache.find_anchor(position - phase, anchor);
      has_anchor = true;
    }
    float key[kMaxHeadSize];
    prepare_head(problem, token, keys + source, problem.key_norm, key);
    key_cache.write_key(position, key, has_anchor ? anchor : nullptr);
    value_cache.write_value(position, values + source);
  }
}

/// A key may depend on earlier ones of its period, so each workgroup takes whole periods.
void append_share(const Problem& problem, const float* keys, const float* values, size_t group,
                  size_t groups) {
  constexpr size_t kPeriod = turbo_quant::kAnchorPeriod;
  const size_t phase = problem.position % kPeriod;
  const size_t periods = divide_up(phase + problem.count, kPeriod);
  const Range range = share(problem.kv_heads * periods, 1, group, groups);
  for (size_t item = range.first; item < range.last; ++item) {
    const size_t period = item % periods;
    const size_t first = period == 0 ? 0 : period * kPeriod - phase;
    const size_t last = smaller((period + 1) * kPeriod - phase, problem.count);
    append(problem, keys, values, item / periods, {first, last});
  }
}

void visit_blocks(QueryRows& rows, bool are_few, const Cache& keys, const Cache& values,
                  const HeadShape& shape) {
  // What a block leaves unwritten goes only into results that are masked or dropped.
  alignas(kCacheLine) float decoded[kBlockFloats + kWideLanes];
  const Range visible = rows.visible();
  const size_t start = visible.first - visible.first % shape.block_keys;
  // Quantized keys need the scores of their anchor, even if that lies before the window.
  size_t first = keys.is_quantized() ? start - start % turbo_quant::kAnchorPeriod : start;
  while (first < visible.last) {
    const Range range = {first, smaller(first + shape.block_keys, visible.last)};
    const auto score = [&](const auto& block) { rows.score(block, first); };
    if (!are_few || !keys.read_in_place<true>(first, shape, score)) {
      keys.decode_keys(range, shape, decoded);
      score(FloatBlock{decoded, shape.block_keys});
    }
    if (first < start) {
      first = start;
      continue;
    }
    const auto mix = [&](const auto& block) { rows.mix(block, first); };
    if (!are_few || !values.read_in_place<false>(first, shape, mix)) {
      values.decode_values(range, shape, decoded);
      mix(FloatBlock{decoded, shape.padded_size});
    }
    first += shape.block_keys;
  }
}

/// `range` counts the KV head's query rows token by token, and within a token head by head.
__attribute__((noinline)) void attend(const Problem& problem, const HeadShape& shape,
                                      const float* queries, size_t kv_head, Range range, float* y) {
  const size_t size = problem.head_size;
  const Cache keys = problem.keys.of_head(kv_head, problem.context);
  const Cache values = problem.values.of_head(kv_head, problem.context);
  const size_t sharing = problem.heads / problem.kv_heads;
  const auto offset_of = [&](size_t row) {
    return (row / sharing * problem.heads + kv_head * sharing + row % sharing) * size;
  };
  QueryRows rows(shape, keys.is_quantized(), problem.soft_cap);
  for (size_t row = range.first; row < range.last; ++row) {
    float* query = rows.add(problem.visible_from(row / sharing));
    prepare_head(problem, row / sharing, queries + offset_of(row), problem.query_norm, query);
    for (size_t i = 0; i < size; i += kLanes) {
      store(query + i, load<Floats>(query + i) * (problem.scale * kLog2OfE));
    }
    keys.to_cache_axes(query);
  }

  visit_blocks(rows, range.last - range.first <= QueryRows::kFewRows, keys, values, shape);

  for (size_t row = range.first; row < range.last; ++row) {
    float result[kMaxDecodedSize];
    rows.write_result(row - range.first, result);
    values.from_cache_axes(result);
    for (size_t i = 0; i < size; i += kLanes) {
      store(y + offset_of(row) + i, load<Floats>(result + i));
    }
  }
}

}  // namespace

PACKLANE_ENTRY_POINT void packlane_attention(
    const float* queries, const float* keys, const float* values, const float* query_norm,
    const float* key_norm, const float* cosines, const float* sines, uint8_t* key_cache,
    uint8_t* value_cache, const int32_t* span, float* y, size_t tokens, size_t heads,
    size_t kv_heads, size_t head_size, size_t context, size_t rotary_pairs, size_t pairing,
    float epsilon, float scale, float soft_cap, size_t window, size_t bidirectional,
    size_t key_kind, size_t key_bits, size_t value_kind, size_t value_bits, size_t group,
    size_t groups) {
  const size_t position = clamped(span[0], context);
  const size_t count = smaller(valid_rows(span, tokens), context - position);
  const Problem problem = {
      query_norm,
      key_norm,
      cosines,
      sines,
      Cache(key_cache, static_cast<CacheKind>(key_kind), key_bits, head_size),
      Cache(value_cache, static_cast<CacheKind>(value_kind), value_bits, head_size),
      heads,
      kv_heads,
      head_size,
      context,
      rotary_pairs,
      static_cast<Pairing>(pairing),
      epsilon,
      scale,
      soft_cap,
      window,
      bidirectional != 0,
      position,
      count};
  if (queries == nullptr) {
    append_share(problem, keys, values, group, groups);
    return;
  }
  const HeadShape shape(problem.keys.decoded_size(), problem.values.decoded_size());
  const size_t rows_per_head = count * (heads / kv_heads);
  const Range range = share(kv_heads * rows_per_head, 1, group, groups,
                            keys == nullptr ? Shares::kTapered : Shares::kEven);
  for (size_t row = range.first; row < range.last;) {
    const size_t kv_head = row / rows_per_head;
    const size_t first = row % rows_per_head;
    const size_t taken = smaller(smaller(shape.max_rows, rows_per_head - first), range.last - row);
    if (keys != nullptr) {
      // Workgroups that share a KV head each write the same bytes before they read them.
      append(problem, keys, values, kv_head, {0, 1});
    }
    attend(problem, shape, queries, kv_head, {first, first + taken}, y);
    row += taken;
  }
}

PACKLANE_ENTRY_POINT void packlane_slot_attention(
    const float* queries, const float* keys, const float* values, const float* query_norm,
    const float* key_norm, const float* cosines, const float* sines, uint8_t* key_cache,
    uint8_t* value_cache, const int32_t* span, float* y, size_t tokens, size_t heads,
    size_t kv_heads, size_t head_size, size_t context, size_t rotary_pairs, size_t pairing,
    float epsilon, float scale, float soft_cap, size_t window, size_t bidirectional,
    size_t key_kind, size_t key_bits, size_t value_kind, size_t value_bits, size_t slots,
    size_t slot_for_each_row, size_t group, size_t groups) {
  const Cache all_keys(key_cache, static_cast<CacheKind>(key_kind), key_bits, head_size);
  const Cache all_values(value_cache, static_cast<CacheKind>(value_kind), value_bits, head_size);
  const int32_t* row_slots = span + 2;
  const int32_t* row_positions = row_slots + (slot_for_each_row != 0 ? tokens : 0);
  const size_t sequences = slot_for_each_row != 0 ? valid_rows(span, tokens) : 1;
  // Each workgroup takes its share of every sequence, so their lengths may differ.
  for (size_t row = 0; row < sequences; ++row) {
    const size_t first_head = clamped(row_slots[row], slots - 1) * kv_heads;
    const int32_t row_span[] = {row_positions[row], 1};
    const size_t query = row * heads * head_size;
    const size_t key = row * kv_heads * head_size;
    const size_t angle = row * rotary_pairs;
    packlane_attention(queries + query, keys + key, values + key, query_norm, key_norm,
                       cosines + angle, sines + angle,
                       all_keys.of_head(first_head, context).bytes(),
                       all_values.of_head(first_head, context).bytes(),
                       slot_for_each_row != 0 ? row_span : span, y + query, tokens, heads, kv_heads,
                       head_size, context, rotary_pairs, pairing, epsilon, scale, soft_cap, window,
                       bidirectional, key_kind, key_bits, value_kind, value_bits, group, groups);
  }
}

static_assert(std::is_same_v<decltype(packlane_attention), Attention> &&
              std::is_same_v<decltype(packlane_slot_attention), SlotAttention>);

}  // namespace packlane::kernels
