// XLA expands a weight to floats before a product, and may expand all weights before the first
// one. A loop over strips of rows leaves it room for only one strip.
#include <algorithm>

#include "backends/builtin_targets.h"
#include "base/arithmetic.h"
#include "base/text.h"
#include "hlo/module_writer.h"
#include "hlo/regions.h"
#include "passes/sharding.h"
#include "tensor/builtin_ops.h"

namespace packlane {
namespace {

constexpr int64_t kStripValues = 1 << 18;
/// The attribute of the product inside the loop.
constexpr std::string_view kIsStrip = "strip";

TensorSpec with_last_axis_as(const TensorSpec& spec, const Shape& axes) {
  Shape shape(spec.shape.begin(), spec.shape.end() - 1);
  shape.insert(shape.end(), axes.begin(), axes.end());
  return {shape, spec.dtype};
}

SsaValue reshaped(ConversionContext& context, const SsaValue& value, const TensorSpec& spec) {
  return context.emit("stablehlo.reshape", {value}, "", spec);
}

SsaValue constant(ConversionContext& context, std::string_view literal, const TensorSpec& spec) {
  return context.emit(text("stablehlo.constant dense<", literal, "> : ", context.type_of(spec)),
                      {spec})[0];
}

/// Strips are for a matrix that is not f32, and whose rows can be taken apart.
std::optional<Obstacle> strips_obstacle(const TensorSpecs& operands, const Attributes& attributes) {
  const TensorSpec& weight = operands[1];
  const bool needs_strips =
      attributes.flag("transposed") && !attributes.flag(kIsStrip) && weight.rank() == 2 &&
      (weight.is_packed() || weight.dtype != DType::kF32) && has_separate_rows(weight);
  return needs_strips ? std::nullopt : std::optional(Obstacle{});
}

/// Each step takes a strip from each device's share of the rows, so that no weight has to move.
SsaValues multiply_by_row_strips(ConversionContext& context, const Node& node,
                                 const SsaValues& operands) {
  const int64_t devices = context.module().devices();
  const TensorSpec& weight = operands[1].spec;
  const int64_t shares = weight.shape[0] % devices == 0 ? devices : 1;
  const int64_t rows = weight.shape[0] / shares;
  // XLA would remove a loop of one step.
  const int64_t steps = std::max<int64_t>(2, divide_up(rows * weight.shape[1], kStripValues));
  const int64_t strip_rows = divide_up(rows, steps);
  const int64_t row_size =
      weight.is_packed() ? weight.stored_bytes() / weight.shape[0] : weight.shape[1];
  const DType element = weight.is_packed() ? DType::kI8 : weight.dtype;
  const SsaValue all_rows = reshaped(context, operands[1], {{shares, rows, row_size}, element});

  const TensorSpec index = {{}, DType::kI32};
  const SsaValue zero = constant(context, "0", index);
  const SsaValue end = constant(context, text(rows), index);
  const SsaValue stride = constant(context, text(strip_rows), index);
  const SsaValue zeros =
      constant(context, "0.0", with_last_axis_as(node.outputs[0], {shares, rows}));
  const auto step = [&](const SsaValues& current) -> SsaValues {
    const SsaValue& row = current[0];
    const SsaValue& sums = current[1];
    // Both dynamic ops clamp their start, so the last strip overlaps the one before it.
    const Shape sizes = {shares, strip_rows, row_size};
    const SsaValue picked = context.emit("stablehlo.dynamic_slice", {all_rows, zero, row, zero},
                                         text(", sizes = ", sizes), {sizes, element});
    TensorSpec strip = weight;
    strip.shape[0] = shares * strip_rows;
    Node product = node;
    product.attributes.emplace(kIsStrip, int64_t{1});
    product.outputs = {with_last_axis_as(node.outputs[0], {strip.shape[0]})};
    const SsaValue part = context.module().write_op(
        context, product, {operands[0], reshaped(context, picked, strip)})[0];
    SsaValues update = {
        sums, reshaped(context, part, with_last_axis_as(part.spec, {shares, strip_rows}))};
    update.insert(update.end(), sums.spec.rank() - 1, zero);
    update.push_back(row);
    return {context.emit("stablehlo.add", {row, stride}, "", index),
            context.emit("stablehlo.dynamic_update_slice", update, "", sums.spec)};
  };
  return {reshaped(context, emit_while(context, {zero, zeros}, end, step)[1], node.outputs[0])};
}

}  // namespace

std::vector<Target> xla_targets() {
  static const Backend kBackend = {
      .name = kPortableBackend, .kernels = {{&kMatmulOp, multiply_by_row_strips, strips_obstacle}}};
  // In this order, equal parts of a weight's bytes are whole rows, which is what sharding needs.
  return {{.name = "xla",
           .feed_order = BlockOrder::row_major(),
           .device = "xla",
           .backend = &kBackend,
           .has_globals = false}};
}

}  // namespace packlane
