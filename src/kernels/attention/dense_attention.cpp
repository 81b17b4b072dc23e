// A vector lane is one query. So keys and values are read where they lie, a number at a time, and
// the softmax needs no sum across lanes. It is computed a block of keys at a time, with a running
// peak.
#include "kernels/abi/dense_attention.h"

#include "kernels/common.h"

namespace packlane::kernels {
namespace {

constexpr size_t kQueryVectors = 2;
constexpr size_t kPanelQueries = kQueryVectors * kWideLanes;
constexpr size_t kDenseBlockKeys = 64;

/// One number for each query of a panel.
struct QueryColumn {
  WideFloats vectors[kQueryVectors];

  PACKLANE_INLINE float& operator[](size_t query) {
    return reinterpret_cast<float*>(vectors)[query];
  }
};

/// sums[i] += columns[j] * numbers[i][j * stride], for `count` values of j.
PACKLANE_INLINE void add_column_products(const QueryColumn* columns, size_t count,
                                         const float* const (&numbers)[kDenseValueStep],
                                         size_t stride, QueryColumn* sums) {
  WideFloats totals[kDenseValueStep * kQueryVectors];
  PACKLANE_UNROLL
  for (size_t i = 0; i < kDenseValueStep * kQueryVectors; ++i) {
    totals[i] = sums[i / kQueryVectors].vectors[i % kQueryVectors];
  }
  for (size_t j = 0; j < count; ++j) {
    PACKLANE_UNROLL
    for (size_t i = 0; i < kDenseValueStep * kQueryVectors; ++i) {
      totals[i] =
          multiply_add(columns[j].vectors[i % kQueryVectors],
                       splat<WideFloats>(numbers[i / kQueryVectors][j * stride]), totals[i]);
    }
  }
  PACKLANE_UNROLL
  for (size_t i = 0; i < kDenseValueStep * kQueryVectors; ++i) {
    sums[i / kQueryVectors].vectors[i % kQueryVectors] = totals[i];
  }
}

class QueryPanel {
 public:
  QueryPanel(const DenseAttention& call, size_t sequence, size_t head, size_t first_query)
      : call_(call), sequence_(sequence), head_(head), first_query_(first_query) {}

  void run() {
    for (size_t lane = 0; lane < kPanelQueries; ++lane) {
      const float* query = row_of(call_.queries, call_.query_count, query_of(lane), call_.key_size);
      for (size_t i = 0; i < call_.key_size; ++i) {
        queries_[i][lane] = query[i] * static_cast<float>(call_.scale);
      }
      peaks_[lane] = -__FLT_MAX__;
    }
    sums_ = {};
    for (size_t i = 0; i < call_.value_size; ++i) {
      mixed_[i] = {};
    }
    for (size_t first = 0; first < call_.key_count; first += kDenseBlockKeys) {
      const size_t count = smaller(kDenseBlockKeys, call_.key_count - first);
      score(first, count);
      weigh(count);
      mix(first, count);
    }
    for (size_t lane = 0; lane < smaller(kPanelQueries, call_.query_count - first_query_); ++lane) {
      float* y = row_of(call_.y, call_.query_count, first_query_ + lane, call_.value_size);
      const float inverse = 1 / sums_[lane];
      for (size_t i = 0; i < call_.value_size; ++i) {
        y[i] = mixed_[i][lane] * inverse;
      }
    }
  }

 private:
  /// The lanes past the last query repeat it.
  [[nodiscard]] size_t query_of(size_t lane) const {
    return smaller(first_query_ + lane, call_.query_count - 1);
  }

  template <class Number>
  Number* row_of(Number* tensor, size_t rows, size_t row, size_t size) const {
    return tensor + ((sequence_ * rows + row) * call_.heads + head_) * size;
  }

  [[nodiscard]] QueryColumn bias_of(size_t key) const {
    QueryColumn column = {};
    if (call_.bias == nullptr) {
      return column;
    }
    const size_t* strides = call_.bias_strides;
    const float* bias = call_.bias + sequence_ * strides[0] + head_ * strides[1] + key * strides[3];
    if (strides[2] == 0) {
      return {{splat<WideFloats>(*bias), splat<WideFloats>(*bias)}};
    }
    for (size_t lane = 0; lane < kPanelQueries; ++lane) {
      column[lane] = bias[query_of(lane) * strides[2]];
    }
    return column;
  }

  void score(size_t first, size_t count) {
    for (size_t key = 0; key < count; key += kDenseValueStep) {
      const float* keys[kDenseValueStep];
      for (size_t i = 0; i < kDenseValueStep; ++i) {
        const size_t row = first + smaller(key + i, count - 1);
        keys[i] = row_of(call_.keys, call_.key_count, row, call_.key_size);
        scores_[key + i] = bias_of(row);
      }
      add_column_products(queries_, call_.key_size, keys, 1, &scores_[key]);
    }
  }

  /// Turns the scores into weights, and rescales what earlier blocks have left to the new peak.
  void weigh(size_t count) {
    for (size_t vector = 0; vector < kQueryVectors; ++vector) {
      WideFloats peak = peaks_.vectors[vector];
      for (size_t key = 0; key < count; ++key) {
        peak = maximum(peak, scores_[key].vectors[vector]);
      }
      const WideFloats fading = power_of_two((peaks_.vectors[vector] - peak) * kLog2OfE);
      WideFloats sum = sums_.vectors[vector] * fading;
      for (size_t key = 0; key < count; ++key) {
        WideFloats& weight = scores_[key].vectors[vector];
        weight = power_of_two((weight - peak) * kLog2OfE);
        sum += weight;
      }
      for (size_t i = 0; i < call_.value_size; ++i) {
        mixed_[i].vectors[vector] *= fading;
      }
      peaks_.vectors[vector] = peak;
      sums_.vectors[vector] = sum;
    }
  }

  void mix(size_t first, size_t count) {
    const float* values = row_of(call_.values, call_.key_count, first, call_.value_size);
    for (size_t i = 0; i < call_.value_size; i += kDenseValueStep, values += kDenseValueStep) {
      add_column_products(scores_, count, {values, values + 1, values + 2, values + 3},
                          call_.heads * call_.value_size, &mixed_[i]);
    }
  }

  const DenseAttention& call_;
  size_t sequence_;
  size_t head_;
  size_t first_query_;
  QueryColumn peaks_;
  QueryColumn sums_;
  QueryColumn queries_[kMaxDenseHeadSize];
  QueryColumn mixed_[kMaxDenseHeadSize];
  QueryColumn scores_[kDenseBlockKeys];
};

}  // namespace

PACKLANE_KERNEL(dense_attention, DenseAttention) {
  const size_t panels = divide_up(call.query_count, kPanelQueries);
  const Range jobs = share(call.batch * call.heads * panels, 1, group, groups, Shares::kTapered);
  for (size_t job = jobs.first; job < jobs.last; ++job) {
    QueryPanel(call, job / panels / call.heads, job / panels % call.heads,
               job % panels * kPanelQueries)
        .run();
  }
}

}  // namespace packlane::kernels
