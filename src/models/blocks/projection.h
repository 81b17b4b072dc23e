// Products with a model's matrices.
//
// The fusion passes match these op sequences exactly, so a reshape between two of them costs speed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/pass.h"

namespace packlane::models {

/// `stem`.weight [out, in]. If the model has them, `stem`.scale [1] multiplies the product, and
/// then `stem`.bias is added.
class Projection {
 public:
  Projection(Weights& weights, const std::string& stem, int64_t out, int64_t in);
  /// Takes the tensors of `stem` other than its weight, which is given.
  Projection(Tensor weight, Weights& weights, const std::string& stem);
  Tensor operator()(const Tensor& x) const;
  /// The same as a Block.
  Tensor operator()(const Tensor& x, Pass& /*pass*/) const { return (*this)(x); }

 private:
  Tensor weight_;
  std::optional<Tensor> scale_;
  std::optional<Tensor> bias_;
};

/// Projections of one input, stored each by itself or as the rows of one matrix.
class Projections {
 public:
  struct Part {
    std::string stem;
    int64_t out;
  };

  Projections(Weights& weights, const std::vector<Part>& parts, int64_t in);
  /// The one matrix is `joint_stem`. Without a bias of its own, it may have one for each part.
  Projections(Weights& weights, const std::string& joint_stem, const std::vector<Part>& parts,
              int64_t in);
  /// One result for each part.
  Tensors operator()(const Tensor& x) const;

 private:
  std::vector<Projection> projections_;
  /// These two are empty unless the parts share a matrix.
  std::vector<int64_t> widths_;
  Tensors part_biases_;
};

}  // namespace packlane::models
