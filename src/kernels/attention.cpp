// Causal attention over F16 caches, with the rotary embedding and the cache write folded in.
//
// Both caches are [kv_heads, context, head_size]. Values are row-major. Keys are in the kernel-feed
// order, 8 positions to a tile, so that a vector holds one element of 8 keys and a score needs no
// sum across lanes. Keys are visited in blocks at fixed positions with a running softmax, which
// makes a row's result independent of the rows it is computed with.
#include "kernels/common.h"

namespace packlane::kernels {
namespace {

constexpr size_t kMaxRows = 4;
constexpr size_t kVectorsAtOnce = 3;
constexpr size_t kBlockKeys = 4 * kVectorsAtOnce * kLanes;
constexpr float kNoScore = -3e38F;

struct Problem {
  const float* cosines;
  const float* sines;
  uint16_t* key_cache;
  uint16_t* value_cache;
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

void append(const Problem& problem, const float* keys, const float* values, size_t kv_head,
            size_t token) {
  const size_t size = problem.head_size;
  const size_t source = (token * problem.kv_heads + kv_head) * size;
  const size_t row = kv_head * problem.context + problem.position + token;
  float key[kMaxHeadSize];
  rotate(problem, token, keys + source, key);
  uint16_t* key_lane = problem.key_cache + row / kTileRows * kTileRows * size + row % kTileRows;
  for (size_t i = 0; i < size; i += kLanes) {
    uint16_t halves[kLanes];
    store(halves, to_halves(load<Floats>(key + i)));
    PACKLANE_UNROLL
    for (size_t lane = 0; lane < kLanes; ++lane) {
      key_lane[(i + lane) * kTileRows] = halves[lane];
    }
    store(problem.value_cache + row * size + i, to_halves(load<Floats>(values + source + i)));
  }
}

/// Up to four query rows that share a KV head, with the state of their running softmax.
struct QueryRows {
  float queries[kMaxRows][kMaxHeadSize];
  float totals[kMaxRows][kMaxHeadSize];
  /// Scores of the current block, then their weights.
  float weights[kMaxRows][kBlockKeys];
  Floats weight_sums[kMaxRows];
  float peaks[kMaxRows];
  /// How many keys each row sees. Never falls from one row to the next.
  size_t visible[kMaxRows];
};

/// sums[row][i] += factors[row][step] * the vector at streams[i] + step * stride, over all steps.
template <size_t kRows, size_t kVectors, size_t kFactors>
PACKLANE_INLINE void add_products(const float (*factors)[kFactors],
                                  const uint16_t* const (&streams)[kVectors], size_t stride,
                                  size_t steps, Floats (&sums)[kRows][kVectors]) {
  for (size_t step = 0; step < steps; ++step) {
    Floats vectors[kVectors];
    PACKLANE_UNROLL
    for (size_t i = 0; i < kVectors; ++i) {
      vectors[i] = load_halves(streams[i] + step * stride);
    }
    PACKLANE_UNROLL
    for (size_t row = 0; row < kRows; ++row) {
      const Floats factor = splat(factors[row][step]);
      PACKLANE_UNROLL
      for (size_t i = 0; i < kVectors; ++i) {
        sums[row][i] = multiply_add(factor, vectors[i], sums[row][i]);
      }
    }
  }
}

template <size_t kRows>
void score_block(QueryRows& rows, const uint16_t* keys, size_t count, size_t head_size) {
  const size_t tiles = divide_up(count, kTileRows);
  for (size_t tile = 0; tile < tiles; tile += kVectorsAtOnce) {
    const uint16_t* streams[kVectorsAtOnce];
    Floats sums[kRows][kVectorsAtOnce];
    PACKLANE_UNROLL
    for (size_t i = 0; i < kRows * kVectorsAtOnce; ++i) {
      const size_t vector = i % kVectorsAtOnce;
      streams[vector] = keys + smaller(tile + vector, tiles - 1) * kTileRows * head_size;
      sums[i / kVectorsAtOnce][vector] = Floats{};
    }
    add_products(rows.queries, streams, kTileRows, head_size, sums);
    PACKLANE_UNROLL
    for (size_t i = 0; i < kRows * kVectorsAtOnce; ++i) {
      const size_t row = i / kVectorsAtOnce;
      const size_t vector = i % kVectorsAtOnce;
      store(rows.weights[row] + (tile + vector) * kLanes, sums[row][vector]);
    }
  }
}

/// Turns one row's scores into weights. Returns the factor by which its earlier totals shrink.
float weigh_block(QueryRows& rows, size_t row, size_t first_key, size_t count) {
  float* weights = rows.weights[row];
  const size_t seen = rows.visible[row] > first_key ? rows.visible[row] - first_key : 0;
  for (size_t key = seen; key < divide_up(count, kLanes) * kLanes; ++key) {
    weights[key] = -__builtin_inff();
  }
  Floats peaks = splat(rows.peaks[row]);
  for (size_t key = 0; key < count; key += kLanes) {
    peaks = maximum(peaks, load<Floats>(weights + key));
  }
  const float peak = maximum_of_lanes(peaks);
  const Floats shrink = exponential(splat(rows.peaks[row] - peak));
  Floats sums = rows.weight_sums[row] * shrink;
  for (size_t key = 0; key < count; key += kLanes) {
    const Floats powers = exponential(load<Floats>(weights + key) - peak);
    store(weights + key, powers);
    sums += powers;
  }
  rows.peaks[row] = peak;
  rows.weight_sums[row] = sums;
  return shrink[0];
}

template <size_t kRows, size_t kVectors>
void mix_values(QueryRows& rows, const float* shrink, const uint16_t* values, size_t count,
                size_t head_size, size_t first) {
  const uint16_t* streams[kVectors];
  Floats sums[kRows][kVectors];
  PACKLANE_UNROLL
  for (size_t i = 0; i < kRows * kVectors; ++i) {
    const size_t row = i / kVectors;
    const size_t at = first + i % kVectors * kLanes;
    streams[i % kVectors] = values + at;
    sums[row][i % kVectors] = load<Floats>(rows.totals[row] + at) * shrink[row];
  }
  add_products(rows.weights, streams, head_size, count, sums);
  PACKLANE_UNROLL
  for (size_t i = 0; i < kRows * kVectors; ++i) {
    store(rows.totals[i / kVectors] + first + i % kVectors * kLanes,
          sums[i / kVectors][i % kVectors]);
  }
}

template <size_t kRows>
void attend_rows(QueryRows& rows, const uint16_t* keys, const uint16_t* values, size_t head_size) {
  const size_t visible = rows.visible[kRows - 1];
  for (size_t first = 0; first < visible; first += kBlockKeys) {
    const size_t count = smaller(kBlockKeys, visible - first);
    score_block<kRows>(rows, keys + first * head_size, count, head_size);
    float shrink[kRows];
    for (size_t row = 0; row < kRows; ++row) {
      shrink[row] = weigh_block(rows, row, first, count);
    }
    const uint16_t* block = values + first * head_size;
    size_t done = 0;
    for (; done + kVectorsAtOnce * kLanes <= head_size; done += kVectorsAtOnce * kLanes) {
      mix_values<kRows, kVectorsAtOnce>(rows, shrink, block, count, head_size, done);
    }
    if (head_size - done == 2 * kLanes) {
      mix_values<kRows, 2>(rows, shrink, block, count, head_size, done);
    } else if (head_size - done == kLanes) {
      mix_values<kRows, 1>(rows, shrink, block, count, head_size, done);
    }
  }
}

/// `range` counts the KV head's query rows token by token, and within a token head by head.
void attend(const Problem& problem, const float* queries, float scale, size_t kv_head, Range range,
            float* y) {
  const size_t size = problem.head_size;
  const size_t sharing = problem.heads / problem.kv_heads;
  const size_t count = range.last - range.first;
  QueryRows rows;
  size_t offsets[kMaxRows];
  for (size_t row = 0; row < count; ++row) {
    const size_t token = (range.first + row) / sharing;
    const size_t head = kv_head * sharing + (range.first + row) % sharing;
    offsets[row] = (token * problem.heads + head) * size;
    rotate(problem, token, queries + offsets[row], rows.queries[row]);
    for (size_t i = 0; i < size; i += kLanes) {
      store(rows.queries[row] + i, load<Floats>(rows.queries[row] + i) * scale);
      store(rows.totals[row] + i, Floats{});
    }
    rows.weight_sums[row] = Floats{};
    rows.peaks[row] = kNoScore;
    rows.visible[row] = problem.position + token + 1;
  }
  const uint16_t* keys = problem.key_cache + kv_head * problem.context * size;
  const uint16_t* values = problem.value_cache + kv_head * problem.context * size;
  if (count == 1) {
    attend_rows<1>(rows, keys, values, size);
  } else if (count == 2) {
    attend_rows<2>(rows, keys, values, size);
  } else if (count == 3) {
    attend_rows<3>(rows, keys, values, size);
  } else {
    attend_rows<kMaxRows>(rows, keys, values, size);
  }
  for (size_t row = 0; row < count; ++row) {
    const float inverse = 1.0F / sum_of_lanes(rows.weight_sums[row]);
    for (size_t i = 0; i < size; i += kLanes) {
      store(y + offsets[row] + i, load<Floats>(rows.totals[row] + i) * inverse);
    }
  }
}

}  // namespace

extern "C" void packlane_attention(const float* queries, const float* keys, const float* values,
                                   const float* cosines, const float* sines, uint16_t* key_cache,
                                   uint16_t* value_cache, const int32_t* span, float* y,
                                   size_t tokens, size_t heads, size_t kv_heads, size_t head_size,
                                   size_t context, size_t rotary_pairs, size_t pairing, float scale,
                                   size_t group, size_t groups) {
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
    const size_t taken = smaller(smaller(kMaxRows, rows_per_head - first), range.last - row);
    if (keys != nullptr) {
      // Workgroups that share a KV head each write the same bytes before they read them.
      append(problem, keys, values, kv_head, 0);
    }
    attend(problem, queries, scale, kv_head, {first, first + taken}, y);
    row += taken;
  }
}

}  // namespace packlane::kernels
