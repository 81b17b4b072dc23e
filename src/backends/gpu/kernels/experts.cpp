// A pair is a row with one of the experts that it has chosen. Both products run on pairs, and a
// prompt's pairs are first listed by expert, so that each chosen expert is decoded once for many.
#include "ops/nn/experts.h"

#include "backends/gpu/kernels/matrix.h"
#include "backends/gpu/kernels/products.h"
#include "base/arithmetic.h"
#include "ops/nn/activation.h"
#include "ops/nn/routing.h"
#include "packlane/graph/graph.h"
#include "packlane/tensor/layers.h"

namespace packlane::gpu {
namespace {

/// Without its routing, the op may be given any number of experts for a row.
int64_t choices_of(const TensorSpec& down, const Attributes& attributes) {
  return attributes.integer("used", down.shape[0]);
}

/// From one row of routing weights: the chosen experts in order, and their weights. The number of
/// experts stands for none.
Tensors listed_choices(const Tensor& row, int64_t choices) {
  const auto count = static_cast<int>(row.size(1));
  const Tensor weights = reshape(row, {count});
  const Tensor experts = iota(count);
  const Tensor is_chosen = select(less(weights, 0), full({}, 0, DType::kI32), 1);
  const Tensor earlier =
      reduce_sum(select(less(experts, unsqueeze(experts, 1)), is_chosen, 0), {1});
  const Tensor is_next = equal(earlier, unsqueeze(iota(choices), 1)) & equal(is_chosen, 1);
  const Tensor chosen = reduce_min(select(is_next, experts, count), {1});
  return {unsqueeze(chosen, 0), unsqueeze(gather(weights, chosen), 0)};
}

class ExpertsLowering {
 public:
  ExpertsLowering(ConversionContext& context, const Node& node, const SsaValues& operands)
      : context_(context),
        call_(operands, node.attributes),
        rows_(call_["x"].spec.shape[0]),
        experts_(call_["down"].spec.shape[0]),
        choices_(choices_of(call_["down"].spec, node.attributes)),
        span_(call_.find("span")) {}

  SsaValues emit() {
    const SsaValues choices = emit_choices();
    const SsaValue lists = is_prompt(rows_, span_) ? emit_lists(choices[0]) : choices[0];
    const int64_t inner_width = call_["down"].spec.shape[2];
    Product inner = {{}, inner_width, {{rows_ * choices_, inner_width}}};
    for (const std::string_view role : input_roles(call_)) {
      inner.factors.push_back(factor(role));
    }
    if (call_.has("gate_up")) {
      inner.factors.push_back(inner.factors[0]);
      inner.factors[1].first_row = inner_width;
    }
    const SsaValue hidden = emit_products(
        context_, {call_["x"],
                   norm(),
                   {inner},
                   batching(lists, choices_),
                   stated_activation(call_.attributes).value_or(Activation::kSilu)})[0];
    const int64_t width = call_["x"].spec.shape[1];
    const Product down = {{factor("down")}, width, {{rows_, choices_, width}}};
    return emit_sum(emit_products(context_, {hidden, std::nullopt, {down}, batching(lists, 1)})[0],
                    choices);
  }

 private:
  [[nodiscard]] Factor factor(std::string_view role) const {
    const auto matrices = ExpertMatrices<SsaValue>::of(call_, role);
    return {matrices.weight, 0, matrices.scale, matrices.bias};
  }

  [[nodiscard]] std::optional<RowNorm> norm() const {
    if (!call_.has("norm")) {
      return std::nullopt;
    }
    const double epsilon = call_.attributes.number("epsilon");
    return RowNorm{[epsilon](const Tensors& x) { return Tensors{rms_norm(x[0], x[1], epsilon)}; },
                   {call_["norm"]}};
  }

  SsaValues emit_choices() {
    const bool routes = call_.has("scores");
    std::vector<RowOperand> operands = {{call_[routes ? "scores" : "routing_weights"], true}};
    if (call_.has("selection_bias")) {
      operands.push_back({call_["selection_bias"], false});
    }
    const auto choose = [&](const Tensors& x) {
      const std::optional<Tensor> bias = x.size() > 1 ? std::optional(x[1]) : std::nullopt;
      return listed_choices(
          routes ? route(x[0], bias, RoutingOptions::parse(call_.attributes)) : x[0], choices_);
    };
    return emit_by_rows(context_, "route", rows_, choose, operands);
  }

  /// i32 [experts, 1 + rows]: how many pairs each expert has, and then those.
  SsaValue emit_lists(const SsaValue& choices) {
    Launch launch(context_, {divide_up(experts_, profile_of(context_).threads)});
    const Buffer chosen = launch.read(choices);
    const Buffer lists = launch.write({{experts_, 1 + rows_}, DType::kI32});
    const Scalar expert = launch.workgroup(0) * launch.threads() + launch.thread();
    const Scalar first = expert * (1 + rows_);
    when(less(expert, experts_), [&] {
      const auto note = [&](Scalar pair, const Scalars& count) {
        const Scalar is_own = equal(chosen[pair], expert);
        when(is_own, [&] { lists.store(first + 1 + count[0], pair); });
        return Scalars{count[0] + select(is_own, 1, 0)};
      };
      lists.store(first, loop(0, valid_count(launch, rows_, span_) * choices_, 1, {0}, note)[0]);
    });
    return launch.finish("list_pairs")[0];
  }

  /// `sharing` pairs have the same row of activations.
  [[nodiscard]] Batching batching(const SsaValue& lists, int64_t sharing) const {
    if (is_prompt(rows_, span_)) {
      return {experts_, rows_, true, [=, this](Launch& launch, Scalar expert) {
                const Buffer listed = launch.read(lists);
                const Scalar first = expert * (1 + rows_);
                return Assignment{expert, listed[first], [=](Scalar token) {
                                    const Scalar pair =
                                        listed.word(first + 1 + token, {0, Interval{}.high});
                                    return std::pair(pair / sharing, pair);
                                  }};
              }};
    }
    return {rows_ * choices_, 1, false, [=, this](Launch& launch, Scalar pair) {
              const Scalar is_valid = less(pair / choices_, valid_count(launch, rows_, span_));
              return Assignment{launch.read(lists)[pair], select(is_valid, 1, 0),
                                [=](Scalar) { return std::pair(pair / sharing, pair); }};
            }};
  }

  SsaValues emit_sum(const SsaValue& outputs, const SsaValues& choices) {
    const auto sum = [this](const Tensors& x) {
      const Tensor is_chosen = unsqueeze(less(x[1], static_cast<int>(experts_)), 2);
      const Tensor total = reduce_sum(select(is_chosen, x[0] * unsqueeze(x[2], 2), 0), {1});
      return Tensors{call_.has("residual") ? total + x[3] : total};
    };
    return emit_by_elements(
        context_, "mix_experts", sum,
        {outputs, choices[0], choices[1], call_.find("residual").value_or(outputs)});
  }

  ConversionContext& context_;
  NamedOperands<SsaValue> call_;
  int64_t rows_;
  int64_t experts_;
  int64_t choices_;
  std::optional<SsaValue> span_;
};

}  // namespace

std::vector<Kernel> experts_kernels() {
  return {{.op = &kExpertsOp,
           .emit =
               [](ConversionContext& context, const Node& node, const SsaValues& operands) {
                 return ExpertsLowering(context, node, operands).emit();
               },
           .obstacle =
               [](const TensorSpecs& operands, const Attributes& attributes) {
                 return formula_obstacle(operands, attributes, {"gate", "up", "gate_up", "down"});
               },
           .scratch_bytes =
               [](const TensorSpecs& operands, const Attributes& attributes) {
                 const TensorSpec down = NamedOperands(operands, attributes)["down"];
                 return operands[0].shape[0] * choices_of(down, attributes) *
                        (down.shape[1] + 2 * down.shape[2]) * size_of(DType::kF32);
               }}};
}

}  // namespace packlane::gpu
