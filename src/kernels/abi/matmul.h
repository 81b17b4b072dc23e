// The kernels that multiply by a weight. Those of a format are named packlane_FORMAT_NAME.
#pragma once

#include "kernels/abi/common.h"
#include "ops/nn/activation_kind.h"

namespace packlane::kernels {

/// Tokens that the matmul takes at once.
inline constexpr size_t kQuadTokens = 4;

/// The rows of a step. Up to this many are bound by memory as much as by arithmetic.
inline constexpr size_t kFewTokens = 16;

/// What a product, scaled and with its bias, becomes.
// NOLINTNEXTLINE(performance-enum-size)
enum class Combine : size_t {
  kNone,
  /// product + other
  kAdd,
  /// activation(other) * product
  kGate,
  /// activation(product)
  kActivate,
};

/// Room for what PrepareRow writes.
constexpr size_t prepared_row_bytes(bool dense, size_t columns) {
  return dense ? columns * sizeof(float) : columns / kGroupSize * 52;
}

/// Room for what PrepareRows writes.
constexpr size_t prepared_rows_bytes(bool dense, size_t tokens, size_t columns) {
  const size_t quads = (tokens + kQuadTokens - 1) / kQuadTokens;
  return quads * (dense ? kQuadTokens * columns * sizeof(float) : columns / kGroupSize * 320);
}

PACKLANE_BEGIN_ARGUMENTS

/// Rows that go through an RMS norm if `norm` is given, or with `norm_bias` through a layer norm.
struct NormedRows {
  const float* x;
  const float* norm;
  const float* norm_bias;
  double epsilon;
  size_t columns;
};

/// Turns one row into the activations that Matvec takes. Every workgroup does all of it.
struct PrepareRow {
  static constexpr char kName[] = "prepare_row";
  NormedRows input;
  void* activations;
};

/// Turns a batch into the activations that Matmul takes.
struct PrepareRows {
  static constexpr char kName[] = "prepare_rows";
  NormedRows input;
  void* activations;
  Tokens tokens;
};

/// Where products go, [tokens, rows], and what is applied on the way.
struct ProductOutput {
  /// Null, or one factor for all products.
  const float* scale;
  const float* bias;
  const float* other;
  Combine combine;
  Activation activation;
  float* y;
  size_t rows;
};

struct Product {
  const uint8_t* weight;
  const void* activations;
  size_t columns;
  ProductOutput output;
  Shares shares;
};

struct Matvec {
  static constexpr char kName[] = "matvec";
  Product product;
};

struct Matmul {
  static constexpr char kName[] = "matmul";
  Product product;
  Tokens tokens;
  /// Up to `kFewTokens`, only one in this many workgroups has a share. Each share starts a stream
  /// of weights anew, which costs a small matrix more than evening out the workers gains.
  size_t few_tokens_divisor = 1;
};

struct Gather {
  static constexpr char kName[] = "gather";
  const uint8_t* table;
  const int32_t* ids;
  size_t rows;
  size_t columns;
  float* y;
  Tokens tokens;
};

/// y = norm(x) + residual, which may be null. It is the same for all formats.
struct PostNorm {
  static constexpr char kName[] = "post_norm";
  NormedRows input;
  const float* residual;
  float* y;
  Tokens tokens;
};

PACKLANE_END_ARGUMENTS

}  // namespace packlane::kernels
