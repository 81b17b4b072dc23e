#include "ops/nn/routing.h"

#include <limits>

#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

constexpr double kMinusInfinity = -std::numeric_limits<double>::infinity();

/// Whether each element is one of the `count` largest along the last axis. The first wins a tie.
Tensor is_among_largest(const Tensor& x, int64_t count) {
  // Each element counts those that come before it in a stable, descending sort.
  const Tensor own = unsqueeze(x, -1);
  const Tensor other = unsqueeze(x, -2);
  const Tensor places = iota(x.size(-1));
  const Tensor is_earlier = less(places, unsqueeze(places, -1));
  const Tensor wins_tie = equal(other, own) & is_earlier;
  const Tensor comes_before = greater(other, own) | wins_tie;
  return less(reduce_sum(cast(comes_before, DType::kI32), {-1}), static_cast<int>(count));
}

/// The ranks, with the lowest possible one for each expert outside the best groups.
Tensor within_best_groups(const Tensor& ranks, const RoutingOptions& options) {
  const Tensor grouped = reshape(ranks, {ranks.size(0), options.groups, -1});
  const Tensor group_scores =
      reduce_sum(select(is_among_largest(grouped, options.group_leaders), grouped, 0), {-1});
  const Tensor is_open = unsqueeze(is_among_largest(group_scores, options.used_groups), -1);
  return reshape(select(is_open, grouped, kMinusInfinity), ranks.shape());
}

TensorSpecs infer_route(const TensorSpecs& operands, const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const auto options = RoutingOptions::parse(attributes);
  const Shape& shape = call["scores"].shape;
  require_dtype(call["scores"], {DType::kF32});
  if (shape.size() != 2) {
    fail("the scores are [rows, experts], not ", shape);
  }
  require_floats(call, "selection_bias", {shape[1]});
  if (options.groups < 1 || shape[1] % options.groups != 0 || options.used < 1 ||
      options.group_leaders < 1 || options.group_leaders > 2 ||
      options.used > shape[1] / options.groups * options.used_groups) {
    fail("cannot choose ", options.used, " of ", shape[1], " experts");
  }
  return {{shape, DType::kF32}};
}

Tensors decompose_route(const Tensors& operands, const Attributes& attributes) {
  const NamedOperands<Tensor> call(operands, attributes);
  const auto options = RoutingOptions::parse(attributes);
  const Tensor& scores = call["scores"];
  const Tensor probabilities = options.is_sigmoid ? sigmoid(scores) : softmax(scores, -1);
  // The scores have the same order as the probabilities, and no ties that come from rounding.
  Tensor ranks = options.groups > 1 ? probabilities : scores;
  if (call.has("selection_bias")) {
    ranks = probabilities + call["selection_bias"];
  }
  const Tensor is_chosen = is_among_largest(
      options.groups > 1 ? within_best_groups(ranks, options) : ranks, options.used);
  Tensor weights = probabilities;
  if (options.normalizes && !options.is_sigmoid) {
    weights = softmax(select(is_chosen, scores, kMinusInfinity), -1);
  } else if (options.normalizes) {
    weights = weights / (reduce_sum(select(is_chosen, weights, 0), {-1}, true) + 1e-20);
  }
  return {select(is_chosen, options.scale == 1 ? weights : weights * options.scale, kNotChosen)};
}

}  // namespace

const Op kRouteOp = {.name = "route",
                     .infer = infer_route,
                     .decompose = decompose_route,
                     .is_row_wise = rows_of_first};

RoutingOptions RoutingOptions::parse(const Attributes& attributes) {
  return {.used = attributes.integer("used"),
          .is_sigmoid = attributes.flag("sigmoid_routing"),
          .normalizes = !attributes.flag("unnormalized"),
          .scale = attributes.number("routing_scale", 1),
          .groups = attributes.integer("groups", 1),
          .used_groups = attributes.integer("used_groups", 1),
          .group_leaders = attributes.integer("group_leaders", 2)};
}

Attributes RoutingOptions::flatten() const {
  Attributes attributes = {{"used", used}};
  if (is_sigmoid) {
    attributes.emplace("sigmoid_routing", int64_t{1});
  }
  if (!normalizes) {
    attributes.emplace("unnormalized", int64_t{1});
  }
  if (scale != 1) {
    attributes.emplace("routing_scale", scale);
  }
  if (groups != 1) {
    attributes.insert(
        {{"groups", groups}, {"used_groups", used_groups}, {"group_leaders", group_leaders}});
  }
  return attributes;
}

Tensor route(const Tensor& scores, const std::optional<Tensor>& selection_bias,
             const RoutingOptions& options) {
  NamedOperands<Tensor> call(options.flatten());
  return apply_op(kRouteOp, call.add("scores", scores).add("selection_bias", selection_bias))[0];
}

}  // namespace packlane
