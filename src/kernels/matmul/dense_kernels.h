// The entry points' work for a row-major weight of plain floats. Activations stay f32.
//
// In kernels/formats/, a dense `Format` has `Element`, and `WideFloats widen(const Element*)`.
#pragma once

#include "kernels/input_row.h"
#include "kernels/matmul/output.h"

namespace packlane::kernels {

template <class Format>
class DenseKernels {
  using Element = typename Format::Element;
  static constexpr size_t kRowsAtOnce = 4;
  static constexpr size_t kPageBytes = 4096;
  static constexpr size_t kLineElements = kCacheLine / sizeof(Element);
  /// Their sums take three quarters of the vector registers.
  static constexpr size_t kTokensAtOnce = kWideLanes == 16 ? 6 : 3;

 public:
  static void prepare_row(const InputRow& row, size_t columns, void* activations) {
    auto* out = static_cast<float*>(activations);
    for (size_t column = 0; column < columns; ++column) {
      out[column] = row.at(column);
    }
  }

  static void prepare_token(const InputRow& row, size_t columns, void* activations, size_t token,
                            size_t /*tokens*/) {
    prepare_row(row, columns, static_cast<float*>(activations) + token * columns);
  }

  static void matvec(const uint8_t* weight, const void* activations, size_t columns,
                     const Output& output, Range rows) {
    for (size_t row = rows.first; row < rows.last; row += kLanes) {
      multiply_tile<1>(reinterpret_cast<const Element*>(weight),
                       static_cast<const float*>(activations), columns, 0, row, output);
    }
  }

  static void matmul(const uint8_t* weight, const void* activations, size_t columns, size_t tokens,
                     const Output& output, Range rows) {
    for (size_t row = rows.first; row < rows.last; row += kPanelRows) {
      multiply_panel(weight, activations, columns, {0, tokens}, output, row);
    }
  }

  static void multiply_panel(const uint8_t* weight, const void* activations, size_t columns,
                             Range tokens, const Output& output, size_t first_row) {
    const auto* elements = reinterpret_cast<const Element*>(weight);
    const auto* x = static_cast<const float*>(activations);
    const size_t last_row = smaller(first_row + kPanelRows, output.rows);
    size_t token = tokens.first;
    const auto multiply = [&]<size_t kTokens> {
      for (; token + kTokens <= tokens.last; token += kTokens) {
        for (size_t row = first_row; row < last_row; row += kLanes) {
          multiply_tile<kTokens>(elements, x, columns, token, row, output);
        }
      }
    };
    multiply.template operator()<kTokensAtOnce>();
    multiply.template operator()<2>();
    multiply.template operator()<1>();
  }

  static void decode_row(const uint8_t* table, size_t /*rows*/, size_t columns, size_t row,
                         float* y) {
    const Element* elements = reinterpret_cast<const Element*>(table) + row * columns;
    size_t column = 0;
    for (; column + kWideLanes <= columns; column += kWideLanes) {
      store(y + column, Format::widen(elements + column));
    }
    const WideFloats tail = widen_first(elements + column, columns - column);
    for (size_t lane = 0; column + lane < columns; ++lane) {
      y[column + lane] = tail[lane];
    }
  }

 private:
  static WideFloats widen_first(const Element* elements, size_t count) {
    Element padded[kWideLanes];
    PACKLANE_UNROLL
    for (size_t lane = 0; lane < kWideLanes; ++lane) {
      padded[lane] = lane < count ? elements[lane] : Element{};
    }
    return Format::widen(padded);
  }

  /// Adds the products over one vector of columns, or over the `count` that are left.
  template <size_t kTokens, bool kWhole>
  PACKLANE_INLINE static void add_columns(const Element* const* rows, const float* x,
                                          size_t columns, size_t column,
                                          WideFloats (&sums)[kTokens][kRowsAtOnce]) {
    const size_t count = columns - column;
    PACKLANE_UNROLL
    for (size_t i = 0; i < kRowsAtOnce; ++i) {
      const WideFloats weights =
          kWhole ? Format::widen(rows[i] + column) : widen_first(rows[i] + column, count);
      PACKLANE_UNROLL
      for (size_t token = 0; token < kTokens; ++token) {
        const float* values = x + token * columns + column;
        sums[token][i] = multiply_add(
            weights, kWhole ? load<WideFloats>(values) : load_wide_first(values, count),
            sums[token][i]);
      }
    }
  }

  template <size_t kTokens>
  static void multiply_tile(const Element* weight, const float* x, size_t columns,
                            size_t first_token, size_t first_row, const Output& output) {
    x += first_token * columns;
    float products[kTokens][kLanes];
    for (size_t lane = 0; lane < kLanes; lane += kRowsAtOnce) {
      const Element* rows[kRowsAtOnce];
      WideFloats sums[kTokens][kRowsAtOnce];
      PACKLANE_UNROLL
      for (size_t i = 0; i < kRowsAtOnce; ++i) {
        rows[i] = weight + smaller(first_row + lane + i, output.rows - 1) * columns;
        PACKLANE_UNROLL
        for (size_t token = 0; token < kTokens; ++token) {
          sums[token][i] = WideFloats{};
        }
      }
      size_t column = 0;
      // The CPU does not foresee several streams within one page, so the first tokens to meet
      // short rows fetch the next ones as one stream.
      if (first_token == 0 && columns * sizeof(Element) < kPageBytes) {
        const Element* next = rows[0] + kRowsAtOnce * columns;
        for (; column + kLineElements <= columns; column += kLineElements) {
          PACKLANE_UNROLL
          for (size_t i = 0; i < kRowsAtOnce; ++i, next += kLineElements) {
            __builtin_prefetch(next);
          }
          PACKLANE_KEEP_LOOP
          for (size_t i = 0; i < kLineElements; i += kWideLanes) {
            add_columns<kTokens, true>(rows, x, columns, column + i, sums);
          }
        }
      }
      for (; column + kWideLanes <= columns; column += kWideLanes) {
        add_columns<kTokens, true>(rows, x, columns, column, sums);
      }
      if (column < columns) {
        add_columns<kTokens, false>(rows, x, columns, column, sums);
      }
      PACKLANE_UNROLL
      for (size_t i = 0; i < kTokens * kRowsAtOnce; ++i) {
        products[i / kRowsAtOnce][lane + i % kRowsAtOnce] =
            sum_of_lanes(sums[i / kRowsAtOnce][i % kRowsAtOnce]);
      }
    }
    for (size_t token = 0; token < kTokens; ++token) {
      output.write(first_token + token, first_row, load<Floats>(products[token]));
    }
  }
};

}  // namespace packlane::kernels
