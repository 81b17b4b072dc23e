#include "models/blocks/recurrent.h"

#include "models/blocks/norm.h"
#include "models/blocks/projection.h"
#include "models/limits.h"
#include "ops/nn/causal_conv.h"
#include "ops/nn/recurrence.h"
#include "packlane/tensor/ops.h"

namespace packlane::models {
namespace {

using Parts = std::function<Tensors(const Tensor& x)>;

/// The result of an op that also gives a state's new value, which is stored.
Tensor keeping(Tensor& state, const Tensors& results) {
  state = results[1];
  return results[0];
}

class Convolution {
 public:
  Convolution(Loader& loader, const std::string& prefix, const std::string& stem, int64_t channels,
              int64_t taps)
      : weight_(loader.weights.take_shaped(prefix + stem + ".weight", {channels, taps})),
        bias_(loader.weights.take_shaped_if_present(prefix + stem + ".bias", {channels})),
        state_(loader.declare(
            {prefix + "conv_state", StateRequest::Content::kRecurrent, {taps - 1, channels}})) {}

  /// With two gates, or else with SiLU.
  Tensor operator()(const Tensor& x, Pass& pass, const std::optional<Tensor>& input_gate = {},
                    const std::optional<Tensor>& output_gate = {}) const {
    Tensor& state = pass.states.at(state_).tensor;
    const CausalConv conv = {weight_.floats(), floats_of(bias_), !input_gate, input_gate,
                             output_gate};
    return keeping(state, causal_conv(x, conv, state, pass.batch));
  }

 private:
  ShapedWeight weight_;
  std::optional<ShapedWeight> bias_;
  std::string state_;
};

/// What the delta net and Mamba-2 share: a convolution, the time steps, and the state of each head.
class StateSpace {
 public:
  StateSpace(Loader& loader, const std::string& prefix, const StateSpaceSizes& sizes)
      : convolution_(loader, prefix, "ssm_conv1d", sizes.channels(), sizes.taps),
        step_bias_(loader.weights.take_shaped(prefix + "ssm_dt.bias", {sizes.value_heads})),
        decay_rate_(loader.weights.take_shaped(prefix + "ssm_a", {sizes.value_heads})),
        state_(loader.declare({prefix + "ssm_state",
                               StateRequest::Content::kRecurrent,
                               {sizes.value_heads, sizes.key_size, sizes.value_size}})) {}

  Tensor run(const Tensor& mixed, const Tensor& steps, const Tensor& gate, Pass& pass,
             const std::function<Tensors(const RecurrenceInputs&)>& recurrence) const {
    Tensor& state = pass.states.at(state_).tensor;
    return keeping(state, recurrence({convolution_(mixed, pass), steps, step_bias_.floats(),
                                      decay_rate_.floats(), gate, state}));
  }

 private:
  Convolution convolution_;
  ShapedWeight step_bias_;
  ShapedWeight decay_rate_;
  std::string state_;
};

/// Gives queries, keys and values as one part, and then the gate.
Parts load_delta_inputs(Loader& loader, const std::string& prefix, const StateSpaceSizes& sizes) {
  Weights& weights = loader.weights;
  const std::vector<Projections::Part> parts = {{prefix + "attn_qkv", sizes.channels()},
                                                {prefix + "attn_gate", sizes.value_width()}};
  if (weights.has(prefix + "attn_qkv_gate.weight")) {
    return Projections(weights, prefix + "attn_qkv_gate", parts, loader.width);
  }
  if (weights.has(prefix + "attn_qkv.weight") || !weights.has(prefix + "ssm_in.weight")) {
    weights.skip(prefix + "ssm_in.");
    return Projections(weights, parts, loader.width);
  }
  // The first files of Qwen3-Next have all four parts of each key head side by side.
  const Projection all(weights, prefix + "ssm_in", parts[0].out + parts[1].out, loader.width);
  return [=](const Tensor& x) -> Tensors {
    const int64_t values = sizes.value_width() / sizes.key_heads;
    const Tensors own =
        split(all(x), {sizes.key_size, sizes.key_size, values, values}, sizes.key_heads);
    return {concat({own[0], own[1], own[2]}, 1), own[3]};
  };
}

/// Gives beta and then the time steps.
Parts load_delta_rates(Loader& loader, const std::string& prefix, const StateSpaceSizes& sizes) {
  Weights& weights = loader.weights;
  const std::vector<Projections::Part> parts = {{prefix + "ssm_beta", sizes.value_heads},
                                                {prefix + "ssm_alpha", sizes.value_heads}};
  if (weights.has(prefix + "ssm_ba.weight")) {
    const Projection both(weights, prefix + "ssm_ba", 2 * sizes.value_heads, loader.width);
    return [=](const Tensor& x) {
      return split(both(x), Shape(2, sizes.value_heads / sizes.key_heads), sizes.key_heads);
    };
  }
  if (weights.has(prefix + "ssm_beta_alpha.weight")) {
    return Projections(weights, prefix + "ssm_beta_alpha", parts, loader.width);
  }
  return Projections(weights, parts, loader.width);
}

}  // namespace

Mixer ShortConvolution::operator()(Loader& loader, const std::string& prefix) const {
  const int64_t width = loader.width;
  const Projection inputs(loader.weights, prefix + "shortconv.in_proj", 3 * width, width);
  const Convolution convolution(loader, prefix, "shortconv.conv", width, taps);
  const auto mix = [=](const Tensor& x, Pass& pass) {
    const Tensors parts = split(inputs(x), Shape(3, width));
    return convolution(parts[2], pass, parts[0], parts[1]);
  };
  return {mix, Projection(loader.weights, prefix + "shortconv.out_proj", width, width)};
}

StateSpaceSizes::StateSpaceSizes(Keys& keys)
    : taps(keys.count_from(2, "ssm.conv_kernel", kMaxTaps)),
      key_heads(keys.count("ssm.group_count", kMaxHeads)),
      key_size(keys.count("ssm.state_size", kMaxHeadSize)),
      value_heads(keys.count("ssm.time_step_rank", kMaxHeads)),
      value_size(keys.count("ssm.inner_size", kMaxWidth) / value_heads) {
  if (value_heads % key_heads != 0) {
    keys.refuse("ssm.group_count", text("it must divide the ", value_heads, " heads"));
  }
  keys.require("ssm.inner_size", static_cast<double>(value_width()),
               text("it must be a multiple of the ", value_heads, " heads"));
}

Mixer DeltaNet::operator()(Loader& loader, const std::string& prefix) const {
  const Parts inputs = load_delta_inputs(loader, prefix, sizes);
  const Parts rates = load_delta_rates(loader, prefix, sizes);
  const StateSpace space(loader, prefix, sizes);
  const ShapedWeight norm =
      loader.weights.take_shaped(prefix + "ssm_norm.weight", {sizes.value_size});
  const auto mix = [=, *this](const Tensor& x, Pass& pass) {
    const Tensors parts = inputs(x);
    const Tensors beta_and_steps = rates(x);
    return space.run(parts[0], beta_and_steps[1], parts[1], pass, [&](const RecurrenceInputs& all) {
      return delta_rule(all, {beta_and_steps[0], norm.floats(), epsilon, tiles_key_heads},
                        pass.batch);
    });
  };
  return {mix, Projection(loader.weights, prefix + "ssm_out", loader.width, sizes.value_width())};
}

Mixer Mamba2::operator()(Loader& loader, const std::string& prefix) const {
  const Shape widths = {sizes.value_width(), sizes.channels(), sizes.value_heads};
  const Projection inputs(loader.weights, prefix + "ssm_in", widths[0] + widths[1] + widths[2],
                          loader.width);
  const StateSpace space(loader, prefix, sizes);
  const ShapedWeight skip = loader.weights.take_shaped(prefix + "ssm_d", {sizes.value_heads});
  const Block norm = load_head_norm(loader.weights, prefix + "ssm_norm", sizes.key_heads,
                                    sizes.value_width() / sizes.key_heads, {.epsilon = epsilon});
  const Projection output(loader.weights, prefix + "ssm_out", loader.width, sizes.value_width());
  const auto mix = [=](const Tensor& x, Pass& pass) {
    const Tensors parts = split(inputs(x), widths);
    return space.run(parts[1], parts[2], parts[0], pass, [&](const RecurrenceInputs& all) {
      return selective_scan(all, skip.floats(), pass.batch);
    });
  };
  return {mix, [=](const Tensor& y, Pass& pass) { return output(norm(y, pass)); }};
}

}  // namespace packlane::models
