// The parts that decoders share. Each takes its weights when made, and applies them when called.
//
// The fusion passes match these op sequences exactly, so a reshape between two of them costs speed.
#pragma once

#include <optional>
#include <string>

#include "models/weights.h"

namespace packlane::models {

/// `stem`.weight [out, in], and `stem`.bias if the model has it.
class Projection {
 public:
  Projection(Weights& weights, const std::string& stem, int64_t out, int64_t in);
  Tensor operator()(const Tensor& x) const;

 private:
  Tensor weight_;
  std::optional<Tensor> bias_;
};

class RmsNorm {
 public:
  RmsNorm(Weights& weights, const std::string& stem, int64_t width, double epsilon);
  Tensor operator()(const Tensor& x) const;

 private:
  Tensor weight_;
  double epsilon_;
};

struct AttentionSettings {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  /// Multiplies the scores before the softmax.
  double scale = 1;
};

/// Causal, with rotated queries and keys.
class SelfAttention {
 public:
  SelfAttention(Weights& weights, const std::string& prefix, int64_t width,
                const AttentionSettings& settings);
  Tensor attend(const Tensor& x, const RotaryAngles& angles, const Tensor& span,
                KvCache& cache) const;
  [[nodiscard]] Tensor project(const Tensor& attended) const { return output_(attended); }

 private:
  AttentionSettings settings_;
  Projection query_;
  Projection key_;
  Projection value_;
  Projection output_;
};

using Activation = Tensor (*)(const Tensor&);

class GatedFeedForward {
 public:
  GatedFeedForward(Weights& weights, const std::string& prefix, int64_t width, int64_t inner_width,
                   Activation activation);
  Tensor operator()(const Tensor& x) const;

 private:
  Projection gate_;
  Projection up_;
  Projection down_;
  Activation activation_;
};

}  // namespace packlane::models
