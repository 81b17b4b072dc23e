// The delta rule and Mamba-2's scan, token by token.
//
// The columns of a head's state do not depend on each other. So a few of them at a time stay in the
// nearest cache while they go through many tokens. Each token then takes one pass, which updates
// them, reads them with its query, and reads them with the next token's key. Every sum runs over
// the keys in order, so a token gives the same bits in any batch.
#include "kernels/abi/recurrence.h"

#include "kernels/activation.h"
#include "kernels/input_row.h"

namespace packlane::kernels {
namespace {

constexpr size_t kTokensAtOnce = 64;

/// log(1 + e^x), through the series of 2 atanh(z) with z below 1/3.
float softplus(float x) {
  const float small = power_of_two(splat((x < 0 ? x : -x) * kLog2OfE))[0];
  const float z = small / (2 + small);
  float series = 0;
  for (int term = 13; term > 0; term -= 2) {
    series = series * z * z + 1.0F / static_cast<float>(term);
  }
  return (x < 0 ? 0 : x) + 2 * z * series;
}

/// One token's inputs for one head. The rest of its arithmetic is in the three factors.
struct Token {
  const float* query;
  const float* key;
  const float* value;
  float* y;
  float decay;
  /// update = value * value_factor - (key . S) * correction
  float value_factor;
  float correction;
  /// Multiplies what the query reads.
  float query_factor;
};

/// Some columns of a state, whose rows are `stride` floats apart.
struct Columns {
  float* values;
  size_t stride;
};

template <class Vector, size_t kVectors, bool kCorrects>
class ColumnRun {
 public:
  static constexpr size_t kWidth = kVectors * kLanesOf<Vector>;

  ColumnRun(size_t key_size, size_t column) : key_size_(key_size), column_(column) {}

  /// `ahead` is fetched meanwhile, for as many bytes as these columns have.
  void run(const Token* tokens, size_t count, Columns state, bool is_fresh, const float* ahead) {
    alignas(kCacheLine) float buffer[kMaxRecurrentKeySize * kWidth];
    const Columns near = {buffer, kWidth};
    for (size_t row = 0; row < key_size_; ++row) {
      PACKLANE_UNROLL
      for (size_t i = 0; i < kVectors; ++i) {
        __builtin_prefetch(ahead + row * kWidth + i * kLanesOf<Vector>, 1, 2);
        const Vector values = is_fresh ? Vector{} : load<Vector>(at(state, row, i));
        store(at(near, row, i), values);
        if constexpr (kCorrects) {
          recalled_[i] = multiply_add(splat<Vector>(tokens[0].key[row]), values, recalled_[i]);
        }
      }
    }
    for (size_t token = 0; token < count; ++token) {
      const bool is_last = token + 1 == count;
      step(tokens[token], tokens[is_last ? token : token + 1].key, buffer, is_last ? state : near);
    }
  }

 private:
  static PACKLANE_INLINE float* at(Columns columns, size_t row, size_t vector) {
    return columns.values + row * columns.stride + vector * kLanesOf<Vector>;
  }

  PACKLANE_INLINE void step(const Token& token, const float* next_key, const float* before,
                            Columns after) {
    Vector updates[kVectors];
    Vector reads[kVectors] = {};
    Vector recalled[kVectors] = {};
    PACKLANE_UNROLL
    for (size_t i = 0; i < kVectors; ++i) {
      const Vector value =
          load<Vector>(token.value + column_ + i * kLanesOf<Vector>) * token.value_factor;
      updates[i] =
          kCorrects ? multiply_add(recalled_[i], splat<Vector>(-token.correction), value) : value;
    }
    const auto decay = splat<Vector>(token.decay);
    const float* key = token.key;
    const float* query = token.query;
    for (size_t row = 0; row < key_size_; ++row) {
      Vector written[kVectors];
      PACKLANE_UNROLL
      for (size_t i = 0; i < kVectors; ++i) {
        const Vector kept = load<Vector>(before + row * kWidth + i * kLanesOf<Vector>) * decay;
        const Vector values = multiply_add(splat<Vector>(key[row]), updates[i], kept);
        reads[i] = multiply_add(splat<Vector>(query[row]), values, reads[i]);
        if constexpr (kCorrects) {
          recalled[i] = multiply_add(splat<Vector>(next_key[row]), values, recalled[i]);
        }
        // The values are stored last, so that the compiler may keep what it has loaded.
        written[i] = values;
      }
      PACKLANE_UNROLL
      for (size_t i = 0; i < kVectors; ++i) {
        store(at(after, row, i), written[i]);
      }
    }
    PACKLANE_UNROLL
    for (size_t i = 0; i < kVectors; ++i) {
      recalled_[i] = recalled[i];
      store(token.y + column_ + i * kLanesOf<Vector>, reads[i] * token.query_factor);
    }
  }

  size_t key_size_;
  size_t column_;
  /// What the next token's key reads from the state before it decays.
  Vector recalled_[kVectors] = {};
};

class HeadRun {
 public:
  HeadRun(const Recurrence& call, size_t head, size_t slot)
      : call_(call),
        head_(head),
        key_offset_(call.key_size * (call.tiles_key_heads != 0
                                         ? head % call.key_heads
                                         : head / (call.value_heads / call.key_heads))),
        state_(call.state + (slot * call.value_heads + head) * call.key_size * call.value_size) {}

  void run(Range rows, bool is_fresh) const {
    Token tokens[kTokensAtOnce];
    for (size_t row = rows.first; row < rows.last; ++row) {
      tokens[row - rows.first] = token_at(row);
    }
    if (call_.beta != nullptr) {
      run_columns<true>(tokens, rows.last - rows.first, is_fresh);
    } else {
      run_columns<false>(tokens, rows.last - rows.first, is_fresh);
    }
    for (size_t row = rows.first; row < rows.last; ++row) {
      finish(tokens[row - rows.first]);
    }
  }

 private:
  [[nodiscard]] float inverse_length(const float* vector) const {
    Floats squares = {};
    for (size_t i = 0; i < call_.key_size; i += kLanes) {
      squares = multiply_add(load<Floats>(vector + i), load<Floats>(vector + i), squares);
    }
    return 1 / square_root(sum_of_lanes(squares) + static_cast<float>(call_.epsilon));
  }

  [[nodiscard]] Token token_at(size_t row) const {
    const size_t own = row * call_.value_heads + head_;
    const float step = softplus(call_.steps[own] + call_.step_bias[head_]);
    const Floats exponent = splat(step * call_.decay_rate[head_] * kLog2OfE);
    Token token = {.query = call_.queries + row * call_.stride + key_offset_,
                   .key = call_.keys + row * call_.stride + key_offset_,
                   .value = call_.values + row * call_.stride + head_ * call_.value_size,
                   .y = call_.y + own * call_.value_size,
                   .decay = power_of_two(minimum(splat(127), exponent))[0],
                   .value_factor = step,
                   .correction = 0,
                   .query_factor = 1};
    if (call_.beta != nullptr) {
      const float key_factor = inverse_length(token.key);
      token.value_factor = activate(Activation::kSigmoid, splat(call_.beta[own]))[0] * key_factor;
      token.correction = token.value_factor * key_factor * token.decay;
      token.query_factor =
          inverse_length(token.query) / square_root(static_cast<float>(call_.key_size));
    }
    return token;
  }

  template <bool kCorrects>
  void run_columns(const Token* tokens, size_t count, bool is_fresh) const {
    size_t column = 0;
    const auto run_all = [&]<class Run> {
      for (; column + Run::kWidth <= call_.value_size; column += Run::kWidth) {
        const float* next_head = state_ + (call_.value_size + column) * call_.key_size;
        Run(call_.key_size, column)
            .run(tokens, count, {state_ + column, call_.value_size}, is_fresh, next_head);
      }
    };
    run_all
        .template operator()<ColumnRun<WideFloats, kCorrects ? 2 : 32 / kWideLanes, kCorrects>>();
    run_all.template operator()<ColumnRun<Floats, 1, kCorrects>>();
  }

  void finish(const Token& token) const {
    const float* gate = call_.gate + (token.y - call_.y);
    const InputRow read(token.y, call_.norm, static_cast<float>(call_.epsilon), call_.value_size);
    for (size_t i = 0; i < call_.value_size; i += kLanes) {
      Floats y = read.vector_at(i);
      if (call_.skip != nullptr) {
        y = multiply_add(load<Floats>(token.value + i), splat(call_.skip[head_]), y);
      }
      store(token.y + i, gated(Activation::kSilu, load<Floats>(gate + i), y));
    }
  }

  const Recurrence& call_;
  size_t head_;
  size_t key_offset_;
  float* state_;
};

}  // namespace

PACKLANE_KERNEL(recurrence, Recurrence) {
  const Range heads = share(call.value_heads, 1, group, groups);
  for_each_run(call.batch, [&](const Run& run) {
    for (size_t head = heads.first; head < heads.last; ++head) {
      for (size_t row = run.rows.first; row < run.rows.last; row += kTokensAtOnce) {
        HeadRun(call, head, run.slot)
            .run({row, smaller(row + kTokensAtOnce, run.rows.last)},
                 run.position == 0 && row == run.rows.first);
      }
    }
  });
}

}  // namespace packlane::kernels
