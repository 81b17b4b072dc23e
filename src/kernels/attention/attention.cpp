// Attention over a KV cache, with head norms, the rotary embedding and the cache write folded in.
#include "kernels/attention/cache.h"
#include "kernels/input_row.h"

namespace packlane::kernels {
namespace {

/// The call's work on one run of rows.
struct Problem : Attention {
  Problem(const Attention& call, const Run& run)
      : Attention(call),
        slot_keys(Cache(key_cache).of_head(run.slot * kv_heads, capacity)),
        slot_values(Cache(value_cache).of_head(is_latent() ? 0 : run.slot * kv_heads, capacity)),
        first_row(run.rows.first),
        position(is_ring != 0 ? run.position : smaller(run.position, capacity)),
        count(smaller(run.rows.last - run.rows.first,
                      is_ring != 0 ? capacity : capacity - position)) {}

  /// The positions that a token of the run sees.
  [[nodiscard]] Range visible_from(size_t token) const {
    const size_t own = position + token;
    const size_t reach = window != 0 ? window : own + count + 1;
    const size_t first = is_chunked != 0 ? own - own % window : own + 1 - smaller(reach, own + 1);
    return {first, bidirectional != 0 ? smaller(own + reach, position + count) : own + 1};
  }

  [[nodiscard]] bool is_latent() const { return value_cache.bytes == nullptr; }

  /// Where the caches hold a position.
  [[nodiscard]] size_t place_of(size_t key) const { return is_ring != 0 ? key % capacity : key; }

  Cache slot_keys;
  Cache slot_values;
  size_t first_row;
  size_t position;
  size_t count;
};

void rotate(const Problem& problem, size_t token, const float* __restrict head,
            float* __restrict out) {
  const size_t pairs = problem.rotary_pairs;
  for (size_t i = 2 * pairs / kLanes * kLanes; i < problem.key_cache.head_size; i += kLanes) {
    store(out + i, load<Floats>(head + i));
  }
  if (pairs == 0) {
    return;
  }
  const float* cosines = problem.cosines + (problem.first_row + token) * pairs;
  const float* sines = problem.sines + (problem.first_row + token) * pairs;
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
    const InputRow row(head, norm, static_cast<float>(problem.epsilon),
                       problem.key_cache.head_size);
    for (size_t i = 0; i < problem.key_cache.head_size; i += kLanes) {
      store(normed + i, row.vector_at(i));
    }
    head = normed;
  }
  rotate(problem, token, head, out);
}

bool fits_f16(const float* values, size_t size) {
  constexpr float kLargestF16 = 65504;
  Floats peaks = {};
  // A NaN or an infinity times zero is a NaN, which a maximum might drop.
  Floats zeros = {};
  for (size_t i = 0; i < size; i += kLanes) {
    const auto vector = load<Floats>(values + i);
    peaks = maximum(peaks, maximum(vector, -vector));
    zeros += vector * 0.0F;
  }
  return maximum_of_lanes(peaks) + sum_of_lanes(zeros) <= kLargestF16;
}

/// Writes tokens of the run, in order. A quantized key depends on the first keys of its period.
__attribute__((noinline)) void append(const Problem& problem, size_t kv_head, Range tokens) {
  static constexpr float kZeros[kMaxHeadSize] = {};
  const Cache keys = problem.slot_keys.of_head(kv_head, problem.capacity);
  const Cache values = problem.slot_values.of_head(kv_head, problem.capacity);
  float anchor[kMaxHeadSize];
  bool has_anchor = false;
  for (size_t token = tokens.first; token < tokens.last; ++token) {
    const size_t head = (problem.first_row + token) * problem.kv_heads + kv_head;
    const size_t place = problem.place_of(problem.position + token);
    const size_t phase = place % turbo_quant::kAnchorPeriod;
    const bool needs_anchor = keys.is_quantized() && phase >= turbo_quant::kAnchorKeys;
    if (needs_anchor && !has_anchor) {
      keys.find_anchor(place - phase, anchor);
    }
    has_anchor = needs_anchor;
    float key[kMaxHeadSize];
    prepare_head(problem, token, problem.keys + head * keys.head_size(), problem.key_norm, key);
    if (problem.is_latent()) {
      // The last elements are values too, so only the first may become NaN.
      if (!fits_f16(key, keys.head_size())) {
        __builtin_memset(key, 0, sizeof(key));
        key[0] = __builtin_nanf("");
      }
      keys.write_key(place, key, nullptr);
      continue;
    }
    const float* value = problem.values + head * values.head_size();
    // A masked value is still multiplied by 0, so the key takes over an overflow, as in the op.
    if (!fits_f16(value, values.head_size())) {
      value = kZeros;
      for (size_t i = 0; i < keys.head_size(); ++i) {
        key[i] = __builtin_nanf("");
      }
    }
    keys.write_key(place, key, has_anchor ? anchor : nullptr);
    values.write_value(place, value);
  }
}

/// Each workgroup takes whole periods of anchors.
void append_share(const Problem& problem, size_t group, size_t groups) {
  constexpr size_t kPeriod = turbo_quant::kAnchorPeriod;
  const size_t phase = problem.position % kPeriod;
  const size_t periods = divide_up(phase + problem.count, kPeriod);
  const Range range = share(problem.kv_heads * periods, 1, group, groups);
  for (size_t item = range.first; item < range.last; ++item) {
    const size_t period = item % periods;
    const size_t first = period == 0 ? 0 : period * kPeriod - phase;
    const size_t last = smaller((period + 1) * kPeriod - phase, problem.count);
    append(problem, item / periods, {first, last});
  }
}

void visit_blocks(const Problem& problem, QueryRows& rows, bool are_few, const Cache& keys,
                  const Cache& values, const HeadShape& shape) {
  // What a block leaves unwritten goes only into results that are masked or dropped.
  alignas(kCacheLine) float decoded[kBlockFloats + kWideLanes];
  const Range visible = rows.visible();
  const size_t start = visible.first - visible.first % shape.block_keys;
  // Quantized keys need the scores of their anchor, even if that lies before the window.
  size_t first = keys.is_quantized() ? start - start % turbo_quant::kAnchorPeriod : start;
  while (first < visible.last) {
    const size_t place = problem.place_of(first);
    const Range places = {place, place + smaller(shape.block_keys, visible.last - first)};
    const auto score = [&](const auto& block) { rows.score(block, first); };
    if (!are_few || !keys.read_in_place<true>(place, shape, score)) {
      keys.decode_keys(places, shape, decoded);
      score(FloatBlock{decoded, shape.block_keys});
    }
    if (first < start) {
      first = start;
      continue;
    }
    const auto mix = [&](const auto& block) { rows.mix(block, first); };
    if (problem.is_latent()) {
      keys.decode_key_ends(places, shape, decoded);
      mix(FloatBlock{decoded, shape.padded_size});
    } else if (!are_few || !values.read_in_place<false>(place, shape, mix)) {
      values.decode_values(places, shape, decoded);
      mix(FloatBlock{decoded, shape.padded_size});
    }
    first += shape.block_keys;
  }
}

/// `heads` are query heads that share a KV head. `range` counts their rows token by token, and
/// within a token head by head.
__attribute__((noinline)) void attend_rows(const Problem& problem, const HeadShape& shape,
                                           Range heads, Range range) {
  const size_t kv_head = heads.first / (problem.heads / problem.kv_heads);
  const Cache keys = problem.slot_keys.of_head(kv_head, problem.capacity);
  const Cache values = problem.slot_values.of_head(kv_head, problem.capacity);
  const size_t head_count = heads.last - heads.first;
  const auto head_of = [&](size_t row) {
    return (problem.first_row + row / head_count) * problem.heads + heads.first + row % head_count;
  };
  const float scale = static_cast<float>(problem.scale) * kLog2OfE;
  auto* amx = problem.amx_product != nullptr ? load<AmxProduct*>(problem.amx_product) : nullptr;
  QueryRows rows(shape, keys.is_quantized(), static_cast<float>(problem.soft_cap), amx);
  for (size_t row = range.first; row < range.last; ++row) {
    const size_t head = heads.first + row % head_count;
    const RowBias bias = {.sink = problem.sinks != nullptr ? problem.sinks + head : nullptr,
                          .slope = problem.slopes != nullptr ? problem.slopes[head] : 0,
                          .position = problem.position + row / head_count};
    float* query = rows.add(problem.visible_from(row / head_count), bias);
    prepare_head(problem, row / head_count, problem.queries + head_of(row) * keys.head_size(),
                 problem.query_norm, query);
    for (size_t i = 0; i < keys.head_size(); i += kLanes) {
      store(query + i, load<Floats>(query + i) * scale);
    }
    keys.to_cache_axes(query);
  }

  const bool are_few = amx == nullptr && range.last - range.first <= QueryRows::kFewRows;
  visit_blocks(problem, rows, are_few, keys, values, shape);

  for (size_t row = range.first; row < range.last; ++row) {
    float result[kMaxHeadSize];
    rows.write_result(row - range.first, result);
    values.from_cache_axes(result);
    for (size_t i = 0; i < values.head_size(); i += kLanes) {
      store(problem.y + head_of(row) * values.head_size() + i, load<Floats>(result + i));
    }
  }
}

void attend(const Problem& problem, Range heads, Range range) {
  const HeadShape shape(problem.slot_keys.decoded_size(), problem.slot_values.decoded_size());
  for (size_t row = range.first; row < range.last; row += shape.max_rows) {
    attend_rows(problem, shape, heads, {row, smaller(row + shape.max_rows, range.last)});
  }
}

/// Later rows see more keys, so the shares are tapered.
void attend_share(const Problem& problem, size_t group, size_t groups) {
  const size_t sharing = problem.heads / problem.kv_heads;
  const size_t rows_per_head = problem.count * sharing;
  const Range range = share(problem.kv_heads * rows_per_head, 1, group, groups, Shares::kTapered);
  for (size_t row = range.first; row < range.last;) {
    const size_t kv_head = row / rows_per_head;
    const size_t start = kv_head * rows_per_head;
    const size_t last = smaller(start + rows_per_head, range.last);
    attend(problem, {kv_head * sharing, (kv_head + 1) * sharing}, {row - start, last - start});
    row = last;
  }
}

/// A workgroup has the same heads in every run, so it has itself written all that it reads.
/// Workgroups that share a KV head write the same bytes.
void append_and_attend_share(const Problem& problem, size_t group, size_t groups) {
  const size_t sharing = problem.heads / problem.kv_heads;
  const Range own = share(problem.heads, 1, group, groups);
  for (size_t head = own.first; head < own.last;) {
    const size_t kv_head = head / sharing;
    const size_t last = smaller((kv_head + 1) * sharing, own.last);
    append(problem, kv_head, {0, problem.count});
    attend(problem, {head, last}, {0, problem.count * (last - head)});
    head = last;
  }
}

}  // namespace

PACKLANE_KERNEL(attention, Attention) {
  for_each_run(call.batch, [&](const Run& run) {
    const Problem problem(call, run);
    if (call.queries == nullptr) {
      append_share(problem, group, groups);
    } else if (call.keys == nullptr) {
      attend_share(problem, group, groups);
    } else {
      append_and_attend_share(problem, group, groups);
    }
  });
}

}  // namespace packlane::kernels
