// Attention of some query rows that share a KV head.
//
// Keys are visited in blocks at fixed positions with a running softmax, and every sum runs in one
// order, so a row's result does not depend on the rows that it is computed with.
#pragma once

#include "encoding/turbo_quant_constants.h"
#include "kernels/abi/attention.h"
#include "kernels/common.h"

namespace packlane::kernels {

/// What each of the buffers below holds. Together they must fit a worker's stack of 128 KiB.
inline constexpr size_t kQueryFloats = 4096;
inline constexpr size_t kBlockFloats = 16 * kMaxHeadSize;
/// Rows whose sums, two vectors each, fit the registers.
inline constexpr size_t kRegisterRows = kVectorRegisters * 3 / 8;
inline constexpr size_t kMaxQueryRows = 60;

struct HeadShape {
  HeadShape(size_t decoded_key_size, size_t decoded_value_size)
      : key_size(decoded_key_size),
        value_size(decoded_value_size),
        padded_size(padded(key_size > value_size ? key_size : value_size)),
        max_rows(smaller(kMaxQueryRows, kQueryFloats / padded_size)) {
    while (padded_size * block_keys > kBlockFloats) {
      block_keys /= 2;
    }
  }

  static size_t padded(size_t size) { return divide_up(size, kWideLanes) * kWideLanes; }

  size_t key_size;
  size_t value_size;
  size_t padded_size;
  size_t block_keys = kMaxBlockKeys;
  size_t max_rows;
};

/// The right side of a product, from floats [steps][stride].
struct FloatBlock {
  /// A block gives its steps in runs of this many, which are unrolled.
  static constexpr size_t kStepsAtOnce = 1;

  PACKLANE_INLINE WideFloats at(size_t step, size_t /*step_of_run*/, size_t column) const {
    return load<WideFloats>(values + step * stride + column);
  }
  PACKLANE_INLINE void fetch_ahead(size_t /*vectors*/) {}

  const float* values;
  size_t stride;
};

/// results [rows][width] = results * kept + factors [rows][steps] times a block [steps][width].
/// Without `kept`, the results start at zero.
struct BlockProduct {
  const float* factors;
  size_t factor_stride;
  float* results;
  size_t result_stride;
  const float* kept;
  size_t steps;
  size_t width;

  template <class Block>
  void run(Block& block, size_t rows) const {
    if (rows == 1) {
      run_rows<1>(block);
    } else if (rows == 2) {
      run_rows<2>(block);
    } else if (rows == 3) {
      run_rows<3>(block);
    } else if (rows == 4) {
      run_rows<4>(block);
    } else if constexpr (std::is_same_v<Block, FloatBlock>) {
      run_rows<kRegisterRows>(block);
    }
  }

 private:
  template <size_t kRows, class Block>
  __attribute__((noinline)) void run_rows(Block& block) const {
    constexpr size_t kVectors = kRows * 2 <= kRegisterRows ? 4 : 2;
    size_t column = 0;
    for (; column + kVectors * kWideLanes <= width; column += kVectors * kWideLanes) {
      run_tile<kRows, kVectors>(block, column);
    }
    for (; column < width; column += kWideLanes) {
      run_tile<kRows, 1>(block, column);
    }
  }

  template <size_t kRows, size_t kVectors, class Block>
  PACKLANE_INLINE void run_tile(Block& block, size_t column) const {
    WideFloats sums[kRows * kVectors];
    const auto result = [&](size_t i) {
      return results + i / kVectors * result_stride + column + i % kVectors * kWideLanes;
    };
    PACKLANE_UNROLL
    for (size_t i = 0; i < kRows * kVectors; ++i) {
      sums[i] = kept == nullptr ? WideFloats{} : load<WideFloats>(result(i)) * kept[i / kVectors];
    }
    Block source = block;
    for (size_t run = 0; run < steps / Block::kStepsAtOnce; ++run) {
      PACKLANE_UNROLL
      for (size_t step = 0; step < Block::kStepsAtOnce; ++step) {
        const float* step_factors = factors + run * Block::kStepsAtOnce + step;
        source.fetch_ahead(kVectors);
        WideFloats vectors[kVectors];
        PACKLANE_UNROLL
        for (size_t i = 0; i < kVectors; ++i) {
          vectors[i] = source.at(run, step, column + i * kWideLanes);
          keep_in_register(vectors[i]);
        }
        PACKLANE_UNROLL
        for (size_t i = 0; i < kRows * kVectors; ++i) {
          const auto factor = splat<WideFloats>(step_factors[i / kVectors * factor_stride]);
          sums[i] = multiply_add(factor, vectors[i % kVectors], sums[i]);
        }
      }
    }
    block = source;
    PACKLANE_UNROLL
    for (size_t i = 0; i < kRows * kVectors; ++i) {
      store(result(i), sums[i]);
    }
  }
};

/// Does what BlockProduct::run does, for any number of rows.
using AmxProduct = void(const BlockProduct& product, const FloatBlock& block, size_t rows);

/// What is added to a row's scores, as HeadBiases in ops/nn/attention.h says.
struct RowBias {
  const float* sink;
  float slope;
  size_t position;
};

/// Query rows with the state of their running softmax. For each block of keys, call `score` and
/// then `mix`.
class QueryRows {
 public:
  /// So few rows can take any kind of block. More take only a FloatBlock.
  static constexpr size_t kFewRows = 4;

  /// With `amx`, it takes only a FloatBlock.
  QueryRows(const HeadShape& shape, bool has_anchors, float soft_cap, AmxProduct* amx)
      : amx_(amx), shape_(shape), has_anchors_(has_anchors), soft_cap_(soft_cap * kLog2OfE) {}

  /// Adds a row that sees these keys. They start and end no earlier than those of the row before.
  /// Gives the place for its query, scaled so that scores are logarithms to base 2.
  float* add(Range visible, const RowBias& bias) {
    for (size_t i = 0; i < shape_.padded_size; i += kWideLanes) {
      store(totals_ + count_ * shape_.padded_size + i, WideFloats{});
    }
    // A sink is a first key, whose weight is 1 while it is the peak.
    const float first_weights[kWideLanes] = {bias.sink != nullptr ? 1.0F : 0.0F};
    weight_sums_[count_] = load<WideFloats>(first_weights);
    peaks_[count_] = bias.sink != nullptr ? *bias.sink * kLog2OfE : -3e38F;
    biases_[count_] = bias;
    visible_[count_] = visible;
    return queries_ + count_++ * shape_.padded_size;
  }

  /// The keys that any row sees.
  [[nodiscard]] Range visible() const { return {visible_[0].first, visible_[count_ - 1].last}; }

  /// `keys` is [head size][keys of the block].
  template <class Block>
  void score(Block keys, size_t first_key) {
    for_each_group(first_key, [&](size_t row, size_t rows, size_t seen) {
      const size_t width = divide_up(seen, kWideLanes) * kWideLanes;
      const BlockProduct product = {queries_ + row * shape_.padded_size,
                                    shape_.padded_size,
                                    weights_[row],
                                    kMaxBlockKeys,
                                    nullptr,
                                    shape_.key_size,
                                    width};
      multiply(product, keys, rows);
      for (size_t i = row; i < row + rows; ++i) {
        if (has_anchors_) {
          add_anchor_score(i, first_key, width);
        }
        if (soft_cap_ != 0) {
          cap_scores(i, width);
        }
        if (biases_[i].slope != 0) {
          subtract_distances(i, first_key, width);
        }
        weigh(i, first_key, width);
      }
    });
  }

  /// `values` is [keys of the block][padded head size].
  template <class Block>
  void mix(Block values, size_t first_key) {
    for_each_group(first_key, [&](size_t row, size_t rows, size_t seen) {
      const BlockProduct product = {
          weights_[row], kMaxBlockKeys, totals_ + row * shape_.padded_size,  shape_.padded_size,
          kept_ + row,   seen,          HeadShape::padded(shape_.value_size)};
      multiply(product, values, rows);
    });
  }

  void write_result(size_t row, float* y) const {
    const float inverse = 1.0F / sum_of_lanes(weight_sums_[row]);
    for (size_t i = 0; i < shape_.value_size; i += kLanes) {
      store(y + i, load<Floats>(totals_ + row * shape_.padded_size + i) * inverse);
    }
  }

 private:
  template <class Block>
  PACKLANE_INLINE void multiply(const BlockProduct& product, Block& block, size_t rows) const {
    if constexpr (std::is_same_v<Block, FloatBlock>) {
      if (amx_ != nullptr) {
        amx_(product, block, rows);
        return;
      }
    }
    product.run(block, rows);
  }

  /// Visits rows in groups that a BlockProduct takes, with how many keys of the block they see.
  template <class Visit>
  PACKLANE_INLINE void for_each_group(size_t first_key, const Visit& visit) {
    for (size_t row = 0; row < count_;) {
      const size_t left = count_ - row;
      const size_t at_once = left >= kRegisterRows ? kRegisterRows : smaller(left, kFewRows);
      const size_t rows = amx_ != nullptr ? left : at_once;
      if (const size_t visible = visible_[row + rows - 1].last; visible > first_key) {
        visit(row, rows, smaller(visible - first_key, shape_.block_keys));
      }
      row += rows;
    }
  }

  /// A key from which an anchor was subtracted lacks the mean score of the anchor's keys.
  PACKLANE_INLINE void add_anchor_score(size_t row, size_t first_key, size_t width) {
    static_assert(turbo_quant::kAnchorKeys == kLanes &&
                  turbo_quant::kAnchorPeriod % kMaxBlockKeys == 0);
    float* scores = weights_[row];
    const bool starts_period = first_key % turbo_quant::kAnchorPeriod == 0;
    const auto first_scores = load<Floats>(scores);
    if (starts_period) {
      anchor_scores_[row] = sum_of_lanes(first_scores) / kLanes;
    }
    for (size_t key = 0; key < width; key += kWideLanes) {
      store(scores + key, load<WideFloats>(scores + key) + anchor_scores_[row]);
    }
    if (starts_period) {
      store(scores, first_scores);
    }
  }

  /// cap * tanh(score / cap), where tanh(x) = (e^2x - 1) / (e^2x + 1).
  PACKLANE_INLINE void cap_scores(size_t row, size_t width) {
    const float slope = 2 * kLog2OfE / soft_cap_;
    for (size_t key = 0; key < width; key += kWideLanes) {
      float* scores = weights_[row] + key;
      const WideFloats powers =
          power_of_two(minimum(splat<WideFloats>(126), load<WideFloats>(scores) * slope));
      store(scores, (powers - 1.0F) / (powers + 1.0F) * soft_cap_);
    }
  }

  __attribute__((noinline)) void subtract_distances(size_t row, size_t first_key, size_t width) {
    const size_t own = biases_[row].position;
    for (size_t key = first_key; key < first_key + width; ++key) {
      const auto distance =
          static_cast<float>(static_cast<int32_t>(key < own ? own - key : key - own));
      weights_[row][key - first_key] -= biases_[row].slope * kLog2OfE * distance;
    }
  }

  /// Turns one row's scores into weights, and notes how much of its earlier totals is kept.
  PACKLANE_INLINE void weigh(size_t row, size_t first_key, size_t width) {
    float* weights = weights_[row];
    const auto in_block = [=](size_t key) { return smaller(key - smaller(first_key, key), width); };
    for (size_t key = 0; key < in_block(visible_[row].first); ++key) {
      weights[key] = -__builtin_inff();
    }
    for (size_t key = in_block(visible_[row].last); key < width; ++key) {
      weights[key] = -__builtin_inff();
    }
    auto peaks = splat<WideFloats>(peaks_[row]);
    for (size_t key = 0; key < width; key += kWideLanes) {
      peaks = maximum(peaks, load<WideFloats>(weights + key));
    }
    const float peak = maximum_of_lanes(peaks);
    kept_[row] = power_of_two(splat(peaks_[row] - peak))[0];
    WideFloats sums = weight_sums_[row] * kept_[row];
    for (size_t key = 0; key < width; key += kWideLanes) {
      const WideFloats powers = power_of_two(load<WideFloats>(weights + key) - peak);
      store(weights + key, powers);
      sums += powers;
    }
    peaks_[row] = peak;
    weight_sums_[row] = sums;
  }

  alignas(kCacheLine) float queries_[kQueryFloats];
  float totals_[kQueryFloats];
  /// Scores of the current block, then their weights.
  float weights_[kMaxQueryRows][kMaxBlockKeys];
  WideFloats weight_sums_[kMaxQueryRows];
  float peaks_[kMaxQueryRows];
  float kept_[kMaxQueryRows];
  float anchor_scores_[kMaxQueryRows];
  Range visible_[kMaxQueryRows];
  RowBias biases_[kMaxQueryRows];
  AmxProduct* amx_;
  HeadShape shape_;
  bool has_anchors_;
  /// In the units of the scores, or 0.
  float soft_cap_;
  size_t count_ = 0;
};

}  // namespace packlane::kernels
