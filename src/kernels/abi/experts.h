// The kernels for a mixture of experts.
//
// A choice is one token's use of one expert. Routing sorts the choices by expert, and every later
// step works on them in that order.
#pragma once

#include "kernels/abi/matmul.h"

namespace packlane::kernels {

inline constexpr size_t kMaxRoutedExperts = 1024;

/// Room for what DescribeFormat writes.
inline constexpr size_t kFormatTableBytes = 64;

/// Room for what RouteExperts writes.
constexpr size_t routes_bytes(size_t choices) {
  return 16 + 32 * choices;
}

/// Room for one product of each choice with its expert's `rows` rows. An expert that starts inside
/// a tile is computed from the start of that tile.
constexpr size_t expert_products_bytes(size_t choices, size_t rows) {
  return choices * (rows % kTileRows == 0 ? rows : rows + kTileRows - 1) * sizeof(float);
}

/// Room for what PrepareExperts writes. Each expert's choices start a new quad.
constexpr size_t prepared_choices_bytes(bool dense, size_t choices, size_t experts,
                                        size_t columns) {
  const size_t chosen = choices < experts ? choices : experts;
  return prepared_rows_bytes(dense, choices + chosen * (kQuadTokens - 1), columns);
}

/// What the rows of an input belong to. Those of choices are the products of an earlier step.
// NOLINTNEXTLINE(performance-enum-size)
enum class ExpertInput : size_t { kTokens, kChoices };

PACKLANE_BEGIN_ARGUMENTS

/// Each format has one. The other kernels call that format's through the table that it writes.
struct DescribeFormat {
  static constexpr char kName[] = "describe";
  void* table;
};

/// As RoutingOptions in ops/nn/routing.h. Every workgroup does all of the work.
struct RouteExperts {
  static constexpr char kName[] = "experts_route";
  const float* scores;
  const float* selection_bias;
  size_t experts;
  size_t used;
  size_t is_sigmoid;
  size_t normalizes;
  double scale;
  size_t groups;
  size_t used_groups;
  size_t group_leaders;
  Tokens tokens;
  void* routes;
};

struct ExpertRows {
  NormedRows rows;
  ExpertInput kind;
};

struct PrepareExperts {
  static constexpr char kName[] = "experts_prepare";
  const void* routes;
  const void* format;
  ExpertRows input;
  void* activations;
};

/// The product of each choice with `output.rows` rows of its expert. The output's scale and bias
/// are those of all experts, and its `other` is what `y` holds. Shares depend only on the routes
/// and the rows, so a workgroup can combine two products.
struct ExpertProduct {
  const void* routes;
  const void* format;
  const uint8_t* weight;
  size_t row_bytes;
  /// The rows that an expert has in the weight and in the bias. If they are more than the output's,
  /// both are whole tiles.
  size_t expert_rows;
  size_t columns;
  ProductOutput output;
};

struct MatmulExperts {
  static constexpr char kName[] = "experts_matmul";
  ExpertProduct product;
  const void* activations;
};

/// Both steps at once, for one token. `activations` is room for one prepared row, and holds that
/// row already if the input is null.
struct MatvecExperts {
  static constexpr char kName[] = "experts_matvec";
  ExpertProduct product;
  ExpertRows input;
  void* activations;
};

/// Adds up each token's products, times their routing weights, into y [tokens, rows].
struct MixExperts {
  static constexpr char kName[] = "experts_mix";
  const void* routes;
  const float* products;
  size_t rows;
  const float* residual;
  float* y;
};

PACKLANE_END_ARGUMENTS

}  // namespace packlane::kernels
