// The calling convention of the kernels for a mixture of experts. kernels/abi/abi.h explains groups and
// spans.
//
// A choice is one token's use of one expert. Routing sorts the choices by expert, and every later
// step works on them in that order.
#pragma once

#include "kernels/abi/abi.h"

namespace packlane::kernels {

inline constexpr size_t kMaxRoutedExperts = 1024;

/// Room for what `packlane_FORMAT_describe` writes.
inline constexpr size_t kFormatTableBytes = 64;

/// Room for what `packlane_experts_route` writes.
constexpr size_t routes_bytes(size_t choices) {
  return 16 + 32 * choices;
}

/// Room for one product of each choice with its expert's `rows` rows. An expert that starts inside
/// a tile is computed from the start of that tile.
constexpr size_t expert_products_bytes(size_t choices, size_t rows) {
  return choices * (rows % kTileRows == 0 ? rows : rows + kTileRows - 1) * sizeof(float);
}

/// Room for what `packlane_experts_prepare` writes. Each expert's choices start a new quad.
constexpr size_t prepared_choices_bytes(bool dense, size_t choices, size_t experts,
                                        size_t columns) {
  const size_t chosen = choices < experts ? choices : experts;
  return prepared_rows_bytes(dense, choices + chosen * (kQuadTokens - 1), columns);
}

/// What the rows of an input belong to. Those of choices are the products of an earlier step.
enum class ExpertInput : uint8_t { kTokens, kChoices };

/// One for each format. Through the `format` that it writes, the rest call that format's kernels.
using DescribeFormat = void(void* format);

/// Only group 0 has work.
using RouteExperts = void(const float* scores, size_t experts, size_t used, size_t tokens,
                          const int32_t* span, void* routes, size_t group, size_t groups);
using PrepareExperts = void(const void* routes, const void* format, const float* x,
                            const float* norm, float epsilon, size_t input, size_t columns,
                            void* activations, size_t group, size_t groups);
/// Combines the products with what `y` holds, and then applies `scales`, if there are any. Shares
/// depend only on the routes and the rows, so a workgroup can combine two products.
using MatmulExperts = void(const void* routes, const void* format, const uint8_t* weight,
                           const float* scales, size_t row_bytes, size_t rows, size_t columns,
                           size_t combine, float* y, const void* activations, size_t group,
                           size_t groups);
/// The two steps above at once, for one token. `activations` is room for one prepared row, and
/// holds that row already if `x` is null.
using MatvecExperts = void(const void* routes, const void* format, const uint8_t* weight,
                           const float* scales, size_t row_bytes, size_t rows, size_t columns,
                           size_t combine, float* y, void* activations, const float* x,
                           const float* norm, float epsilon, size_t input, size_t group,
                           size_t groups);
/// Adds up each token's products by their shares, into y [tokens, rows].
using MixExperts = void(const void* routes, const float* products, size_t rows,
                        const float* residual, float* y, size_t group, size_t groups);

}  // namespace packlane::kernels
