// Rows times the transposes of weights, with what fusion has put around them. Linear layers,
// experts and the products of heads differ only in which rows meet which matrix.
#pragma once

#include "backends/gpu/kernels/activations.h"
#include "ops/nn/activation_kind.h"

namespace packlane::gpu {

/// The rows that meet one matrix of a stack.
struct Assignment {
  Scalar matrix;
  Scalar count;
  /// For a number below the count: the row of the activations, and that of the result.
  std::function<std::pair<Scalar, Scalar>(Scalar)> rows;
};

struct Batching {
  /// How many assignments there are, and the most rows that one can have.
  int64_t assignments;
  int64_t capacity;
  /// A prompt takes the tiled kernel. A reply's rows have the same bits in any batch.
  bool is_prompt;
  std::function<Assignment(Launch&, Scalar number)> assign;
};

/// Some rows of a matrix, or of each matrix of a stack. Its scale and its bias are per matrix.
struct Factor {
  SsaValue weight;
  int64_t first_row = 0;
  std::optional<SsaValue> scale = {};
  std::optional<SsaValue> bias = {};
};

struct Product {
  /// With two, the first is a gate.
  std::vector<Factor> factors;
  /// Of each factor, and so of each row of the result.
  int64_t rows;
  TensorSpec result;
};

struct Products {
  SsaValue x;
  std::optional<RowNorm> norm;
  std::vector<Product> products;
  Batching batching;
  std::optional<Activation> activation = {};
  std::optional<SsaValue> residual = {};
};

SsaValues emit_products(ConversionContext& context, const Products& call);

/// Whether a batch with this span, or with none, holds a prompt.
bool is_prompt(int64_t rows, const std::optional<SsaValue>& span);
/// The rows of a batch that are not padding.
Scalar valid_count(Launch& launch, int64_t rows, const std::optional<SsaValue>& span);

}  // namespace packlane::gpu
