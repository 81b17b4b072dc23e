// The products of a prompt's attention on the tile unit.
#pragma once

#include "kernels/amx/tile_unit.h"
#include "kernels/attention/attention_core.h"

namespace packlane::kernels {

/// A BlockProduct, 32 steps at a time. A softmax magnifies errors in the scores, so there each side
/// is the sum of two bf16 terms. That holds an f16 key exactly.
class AmxBlockProduct {
 public:
  static void run(const BlockProduct& product, const FloatBlock& block, size_t rows) {
    AmxBlockProduct(product, rows).multiply(block);
  }

 private:
  static constexpr size_t kRowBlocks = divide_up(kMaxQueryRows, kAmxRows);

  AmxBlockProduct(const BlockProduct& product, size_t rows)
      : product_(product), rows_(rows), has_two_terms_(product.kept == nullptr) {}

  void multiply(const FloatBlock& block) {
    for (size_t row = 0; row < rows_; ++row) {
      for (size_t column = 0; column < product_.width; column += kWideLanes) {
        float* sums = sums_at(row, column);
        store(sums, product_.kept == nullptr ? WideFloats{}
                                             : load<WideFloats>(sums) * product_.kept[row]);
      }
    }
    for (size_t step = 0; step < product_.steps; step += kAmxSteps) {
      round_factors(step);
      for (size_t column = 0; column < product_.width; column += kWideLanes) {
        load_columns(block, step, column);
        for (size_t row = 0; row < rows_; row += kAmxRows) {
          add_rows(row, column);
        }
      }
    }
  }

  [[nodiscard]] float* sums_at(size_t row, size_t column) const {
    return product_.results + row * product_.result_stride + column;
  }

  void round_factors(size_t first_step) {
    for (size_t row = 0; row < rows_; ++row) {
      for (size_t i = 0; i < kAmxSteps; i += kLanes) {
        const size_t left = product_.steps - smaller(first_step + i, product_.steps);
        const Floats values = with_usual_nans(
            load_first(product_.factors + row * product_.factor_stride + first_step + i,
                       smaller(left, kLanes)));
        const Words high = bf16_bits(values);
        store_shorts(&factors_[0][row][i], high >> 16);
        if (has_two_terms_) {
          store_shorts(&factors_[1][row][i], bf16_bits(values - bits_as<Floats>(high)) >> 16);
        }
      }
    }
  }

  void load_columns(const FloatBlock& block, size_t first_step, size_t column) {
    const auto values_at = [&](size_t step) {
      return step < product_.steps ? with_usual_nans(block.at(step, 0, column)) : WideFloats{};
    };
    const auto rest_of = [](WideFloats values) {
      return values - bits_as<WideFloats>(bf16_bits(values));
    };
    RightTile terms[2];
    for (size_t pair = 0; pair < kAmxRows; ++pair) {
      const WideFloats even = values_at(first_step + 2 * pair);
      const WideFloats odd = values_at(first_step + 2 * pair + 1);
      terms[0].pairs[pair] = bf16_pairs(even, odd);
      if (has_two_terms_) {
        terms[1].pairs[pair] = bf16_pairs(rest_of(even), rest_of(odd));
      }
    }
    unit_.load<6>(&terms[0], sizeof(WideWords));
    if (has_two_terms_) {
      unit_.load<7>(&terms[1], sizeof(WideWords));
    }
  }

  void add_rows(size_t first_row, size_t column) {
    if (first_row + kAmxRows <= rows_) {
      add_tile(first_row, sums_at(first_row, column), product_.result_stride * sizeof(float));
      return;
    }
    // A tile has all 16 rows, and the results have no room for those past the last.
    WideFloats sums[kAmxRows] = {};
    for (size_t row = first_row; row < rows_; ++row) {
      sums[row - first_row] = load<WideFloats>(sums_at(row, column));
    }
    add_tile(first_row, sums, sizeof(WideFloats));
    for (size_t row = first_row; row < rows_; ++row) {
      store(sums_at(row, column), sums[row - first_row]);
    }
  }

  void add_tile(size_t first_row, void* sums, size_t stride) {
    unit_.load<0>(sums, stride);
    unit_.load<4>(factors_[0][first_row], kLeftRowBytes);
    unit_.multiply_add<0, 4, 6>();
    if (has_two_terms_) {
      unit_.multiply_add<0, 4, 7>();
      unit_.load<5>(factors_[1][first_row], kLeftRowBytes);
      unit_.multiply_add<0, 5, 6>();
    }
    unit_.store<0>(sums, stride);
  }

  alignas(kCacheLine) uint16_t factors_[2][kRowBlocks * kAmxRows][kAmxSteps];
  TileUnit unit_;
  const BlockProduct& product_;
  size_t rows_;
  bool has_two_terms_;
};

}  // namespace packlane::kernels
