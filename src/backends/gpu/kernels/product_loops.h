// The two ways in which a workgroup sums products.
#pragma once

#include "backends/gpu/kernels/matrix.h"
#include "backends/gpu/kernels/products.h"

namespace packlane::gpu {

/// The rows of a weight from `first_row` on, of which `rows` are wanted.
struct WeightRows {
  Matrix matrix;
  Buffer buffer;
  Scalar first_row;
  int64_t rows;
};

/// One workgroup's part of a product.
class ProductLoop {
 public:
  /// What a thread has summed. A row or a token may lie beyond the last.
  struct Sum {
    Scalar row;
    Scalar token;
    /// If not, another thread has the same sum, and stores it.
    Scalar is_own;
    Scalar value;
  };

  virtual ~ProductLoop() = default;
  /// The rows of the weight and the tokens that a workgroup takes.
  [[nodiscard]] virtual int64_t rows() const = 0;
  [[nodiscard]] virtual int64_t tokens() const = 0;
  [[nodiscard]] virtual Matrix grouped(const Matrix& matrix) const = 0;
  virtual std::vector<Sum> run(Launch& launch, const WeightRows& weight, Scalar first_row,
                               const Assignment& assignment, Scalar first_token) = 0;
};

/// For a few tokens, where memory is the limit. Several threads share each row, and each group goes
/// straight from its decoding to its products.
std::unique_ptr<ProductLoop> matvec_loop(const Profile& profile, const Activations& x,
                                         const TensorSpec& weight, int64_t tokens);
/// For a prompt. A tile of the weight is decoded into shared memory once for many tokens.
std::unique_ptr<ProductLoop> matmul_loop(const Profile& profile, const Activations& x);

}  // namespace packlane::gpu
