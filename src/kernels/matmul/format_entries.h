// Instantiates the shared cores for one format, behind the C functions of kernels/abi/abi.h.
#pragma once

#include "kernels/matmul/dense_kernels.h"
#include "kernels/matmul/packed_kernels.h"

namespace packlane::kernels {

template <class Format>
struct KernelsOf : PackedKernels<Format> {};

template <class Format>
  requires requires { typename Format::Element; }
struct KernelsOf<Format> : DenseKernels<Format> {};

template <class Format>
void prepare_rows(const float* x, const float* norm, float epsilon, size_t columns,
                  void* activations, size_t count, Range tokens, const float* norm_bias = nullptr) {
  for (size_t token = tokens.first; token < tokens.last; ++token) {
    // The rest of a last quad repeats the last token, so that the matmul reads no stray bytes.
    const InputRow row(x + smaller(token, count - 1) * columns, norm, epsilon, columns, norm_bias);
    KernelsOf<Format>::prepare_token(row, columns, activations, token);
  }
}

/// Work is cut into quads of tokens, panel by panel, so that shares are even for any shape.
template <class Format>
void multiply_share(const uint8_t* weight, const void* activations, size_t columns, size_t tokens,
                    const Output& output, Shares shares, size_t group, size_t groups) {
  const size_t quads = divide_up(tokens, kQuadTokens);
  const Range items = share(divide_up(output.rows, kPanelRows) * quads, 1, group, groups, shares);
  for (size_t item = items.first; item < items.last;) {
    const size_t first = item % quads;
    const size_t last = smaller(quads, first + items.last - item);
    KernelsOf<Format>::multiply_panel(weight, activations, columns,
                                      {first * kQuadTokens, smaller(last * kQuadTokens, tokens)},
                                      output, item / quads * kPanelRows);
    item += last - first;
  }
}

template <class Format>
void gather_rows(const uint8_t* table, const int32_t* ids, size_t rows, size_t columns, float* y,
                 Range tokens) {
  for (size_t token = tokens.first; token < tokens.last; ++token) {
    KernelsOf<Format>::decode_row(table, rows, columns, clamped(ids[token], rows - 1),
                                  y + token * columns);
  }
}

}  // namespace packlane::kernels

#define PACKLANE_DEFINE_FORMAT_ENTRIES(name)                                                      \
  namespace packlane::kernels::name {                                                             \
  PACKLANE_ENTRY_POINT void packlane_##name##_prepare_row(const float* x, const float* norm,      \
                                                          const float* norm_bias, float epsilon,  \
                                                          size_t columns, void* activations) {    \
    KernelsOf<Format>::prepare_row(InputRow(x, norm, epsilon, columns, norm_bias), columns,       \
                                   activations);                                                  \
  }                                                                                               \
  PACKLANE_ENTRY_POINT void packlane_##name##_prepare_rows(const float* x, const float* norm,     \
                                                           const float* norm_bias, float epsilon, \
                                                           size_t columns, void* activations,     \
                                                           size_t tokens, const int32_t* span,    \
                                                           size_t group, size_t groups) {         \
    const size_t count = valid_rows(span, tokens);                                                \
    const size_t padded = divide_up(count, kQuadTokens) * kQuadTokens;                            \
    prepare_rows<Format>(x, norm, epsilon, columns, activations, count,                           \
                         share(padded, kQuadTokens, group, groups), norm_bias);                   \
  }                                                                                               \
  PACKLANE_ENTRY_POINT void packlane_##name##_matvec(const uint8_t* weight,                       \
                                                     const void* activations, size_t rows,        \
                                                     size_t columns, const float* scale,          \
                                                     const float* bias, const float* other,       \
                                                     size_t combine, float* y, size_t shares,     \
                                                     size_t group, size_t groups) {               \
    KernelsOf<Format>::matvec(                                                                    \
        weight, activations, columns,                                                             \
        {bias, other, static_cast<Combine>(combine), y, rows, scale},                             \
        share(rows, kPanelRows, group, groups, static_cast<Shares>(shares)));                     \
  }                                                                                               \
  PACKLANE_ENTRY_POINT void packlane_##name##_matmul(                                             \
      const uint8_t* weight, const void* activations, size_t rows, size_t columns,                \
      const float* scale, const float* bias, const float* other, size_t combine, float* y,        \
      size_t tokens, const int32_t* span, size_t shares, size_t group, size_t groups) {           \
    multiply_share<Format>(weight, activations, columns, valid_rows(span, tokens),                \
                           {bias, other, static_cast<Combine>(combine), y, rows, scale},          \
                           static_cast<Shares>(shares), group, groups);                           \
  }                                                                                               \
  PACKLANE_ENTRY_POINT void packlane_##name##_gather(const uint8_t* table, const int32_t* ids,    \
                                                     size_t rows, size_t columns, float* y,       \
                                                     size_t tokens, const int32_t* span,          \
                                                     size_t group, size_t groups) {               \
    gather_rows<Format>(table, ids, rows, columns, y,                                             \
                        share(valid_rows(span, tokens), 1, group, groups));                       \
  }                                                                                               \
  }
