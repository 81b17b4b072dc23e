// The parts that models share. Each takes its weights when made, and applies them when called.
//
// The fusion passes match these op sequences exactly, so a reshape between two of them costs speed.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "models/keys.h"
#include "models/weights.h"

namespace packlane::models {

/// `stem`.weight [out, in]. If the model has them, `stem`.scale [1] multiplies the product, and
/// then `stem`.bias is added.
class Projection {
 public:
  Projection(Weights& weights, const std::string& stem, int64_t out, int64_t in);
  /// Takes the tensors of `stem` other than its weight, which is given.
  Projection(Tensor weight, Weights& weights, const std::string& stem);
  Tensor operator()(const Tensor& x) const;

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

struct NormSettings {
  enum class Kind : uint8_t { kRms, kLayer };

  Kind kind = Kind::kRms;
  double epsilon = 0;
};

/// `stem`.weight, and for a layer norm `stem`.bias.
class Norm {
 public:
  Norm(Weights& weights, const std::string& stem, int64_t width, const NormSettings& settings);
  Tensor operator()(const Tensor& x) const;

 private:
  Tensor weight_;
  std::optional<Tensor> bias_;
  double epsilon_;
};

struct AttentionSettings {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  AttentionOptions options;
  /// With this epsilon, `attn_q_norm` and `attn_k_norm` normalise each head before it is rotated.
  std::optional<double> head_norm_epsilon;
};

/// The counts and the size of the heads, with the usual scale for that size.
AttentionSettings read_attention_settings(Keys& keys, int64_t width);

/// `attn_q`, `attn_k` and `attn_v`, or else `attn_qkv`; and `attn_output`.
class SelfAttention {
 public:
  SelfAttention(Weights& weights, const std::string& prefix, int64_t width,
                const AttentionSettings& settings);
  /// Without angles, queries and keys are not rotated.
  Tensor attend(const Tensor& x, const std::optional<RotaryAngles>& angles, const Tensor& span,
                KvCache& cache) const;
  [[nodiscard]] Tensor project(const Tensor& attended) const { return output_(attended); }

 private:
  AttentionSettings settings_;
  Projections inputs_;
  Projection output_;
  /// Of the queries and of the keys, or empty.
  Tensors head_norms_;
};

/// `silu` as a gate, and `gelu_tanh` anywhere, are folded into the products.
using Activation = Tensor (*)(const Tensor&);

struct FeedForwardSettings {
  enum class Gate : uint8_t {
    /// down(activation(up(x)))
    kNone,
    /// down(activation(gate(x)) * up(x))
    kSeparate,
    /// The same, with the gate in the first half of the rows of `ffn_up`.
    kInUp,
  };

  int64_t inner_width = 0;
  Activation activation = nullptr;
  Gate gate = Gate::kSeparate;
};

/// `ffn_gate`, `ffn_up` and `ffn_down`, each followed by `suffix`.
class FeedForward {
 public:
  FeedForward(Weights& weights, const std::string& prefix, int64_t width,
              const FeedForwardSettings& settings, const std::string& suffix = "");
  Tensor operator()(const Tensor& x) const;

 private:
  Projections inputs_;
  Projection down_;
  Activation activation_;
};

}  // namespace packlane::models
