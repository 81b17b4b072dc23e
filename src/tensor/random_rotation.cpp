#include "tensor/random_rotation.h"

#include <cmath>
#include <map>
#include <mutex>
#include <tuple>

#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"

namespace packlane::turbo_quant {
namespace {

/// Flips signs, transforms each group, and deals the groups out, so that the next round mixes them.
std::vector<double> after_round(std::vector<double> x, Rotation rotation, size_t round) {
  const size_t group = hadamard_size(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    x[i] = flips_sign(rotation, round, i) ? -x[i] : x[i];
  }
  for (size_t distance = 1; distance < group; distance *= 2) {
    for (size_t i = 0; i < x.size(); ++i) {
      if ((i & distance) == 0) {
        const double other = x[i + distance];
        x[i + distance] = x[i] - other;
        x[i] += other;
      }
    }
  }
  std::vector<double> dealt(x.size());
  for (size_t i = 0; i < x.size(); ++i) {
    dealt[i % group * (x.size() / group) + i / group] = x[i] / std::sqrt(group);
  }
  return dealt;
}

/// [out, in], as a weight is.
Tensor make_matrix(int64_t size, Rotation rotation, bool is_inverse) {
  std::vector<float> matrix(size * size);
  for (int64_t axis = 0; axis < size; ++axis) {
    std::vector<double> image(size);
    image[axis] = 1;
    for (size_t round = 0; round < kRounds; ++round) {
      image = after_round(std::move(image), rotation, round);
    }
    for (int64_t i = 0; i < size; ++i) {
      matrix[is_inverse ? axis * size + i : i * size + axis] = static_cast<float>(image[i]);
    }
  }
  return {{size, size}, std::move(matrix)};
}

/// One product is a far smaller graph than the rounds would be.
Tensor times_matrix(const Tensor& x, Rotation rotation, bool is_inverse) {
  static std::mutex mutex;
  static std::map<std::tuple<int64_t, Rotation, bool>, Tensor> matrices;
  std::unique_lock lock(mutex);
  const std::tuple key(x.size(-1), rotation, is_inverse);
  if (!matrices.contains(key)) {
    matrices.emplace(key, make_matrix(x.size(-1), rotation, is_inverse));
  }
  const Tensor matrix = matrices.at(key);
  lock.unlock();
  return apply_single(kMatmulOp, {x, matrix}, {{"transposed", 1}});
}

}  // namespace

Tensor rotate(const Tensor& x, Rotation rotation) {
  return times_matrix(x, rotation, false);
}

Tensor rotate_back(const Tensor& x, Rotation rotation) {
  return times_matrix(x, rotation, true);
}

}  // namespace packlane::turbo_quant
