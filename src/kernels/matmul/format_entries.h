// Instantiates the shared cores for one format, behind the C functions of kernels/abi/matmul.h.
#pragma once

#include "kernels/matmul/dense_kernels.h"
#include "kernels/matmul/packed_kernels.h"

namespace packlane::kernels {

template <class Format>
struct KernelsOf : PackedKernels<Format> {};

template <class Format>
  requires requires { typename Format::Element; }
struct KernelsOf<Format> : DenseKernels<Format> {};

template <class Kernels>
void prepare_rows(const PrepareRows& call, size_t group, size_t groups) {
  const size_t count = valid_rows(call.tokens);
  const size_t columns = call.input.columns;
  const Range tokens =
      share(divide_up(count, kQuadTokens) * kQuadTokens, kQuadTokens, group, groups);
  for (size_t token = tokens.first; token < tokens.last; ++token) {
    // The rest of a last quad repeats the last token, so that the matmul reads no stray bytes.
    const InputRow row(call.input, smaller(token, count - 1) * columns);
    Kernels::prepare_token(row, columns, call.activations, token, count);
  }
}

template <class Format>
void matvec(const Product& product, size_t group, size_t groups) {
  KernelsOf<Format>::matvec(product.weight, product.activations, product.columns, {product.output},
                            share(product.output.rows, kPanelRows, group, groups, product.shares));
}

/// A few tokens are cut by rows. More are cut into quads of tokens, panel by panel, so that shares
/// are even for any shape.
template <class Format>
void matmul(const Matmul& call, size_t group, size_t groups) {
  const Product& product = call.product;
  const Output output = {product.output};
  const size_t tokens = valid_rows(call.tokens);
  if (tokens <= kFewTokens) {
    const size_t busy = divide_up(groups, call.few_tokens_divisor);
    if (tokens > 0 && group < busy) {
      KernelsOf<Format>::matmul(product.weight, product.activations, product.columns, tokens,
                                output,
                                share(output.rows, kPanelRows, group, busy,
                                      busy < groups ? Shares::kEven : product.shares));
    }
    return;
  }
  const size_t quads = divide_up(tokens, kQuadTokens);
  const Range items =
      share(divide_up(output.rows, kPanelRows) * quads, 1, group, groups, product.shares);
  for (size_t item = items.first; item < items.last;) {
    const size_t first = item % quads;
    const size_t last = smaller(quads, first + items.last - item);
    KernelsOf<Format>::multiply_panel(product.weight, product.activations, product.columns,
                                      {first * kQuadTokens, smaller(last * kQuadTokens, tokens)},
                                      output, item / quads * kPanelRows);
    item += last - first;
  }
}

template <class Format>
void gather_rows(const Gather& call, size_t group, size_t groups) {
  const Range tokens = share(valid_rows(call.tokens), 1, group, groups);
  for (size_t token = tokens.first; token < tokens.last; ++token) {
    KernelsOf<Format>::decode_row(call.table, call.rows, call.columns,
                                  clamped(call.ids[token], call.rows - 1),
                                  call.y + token * call.columns);
  }
}

}  // namespace packlane::kernels
