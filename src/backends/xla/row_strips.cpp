#include "backends/xla/row_strips.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/text.h"
#include "hlo/module_writer.h"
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

}  // namespace

bool needs_row_strips(const Node& node, const SsaValues& operands) {
  if (node.op != &kMatmulOp || !node.attributes.flag("transposed") ||
      node.attributes.flag(kIsStrip)) {
    return false;
  }
  const TensorSpec& weight = operands[1].spec;
  return weight.rank() == 2 && (weight.is_packed() || weight.dtype != DType::kF32) &&
         has_separate_rows(weight);
}

SsaValue multiply_by_row_strips(ConversionContext& context, const Node& node,
                                const SsaValues& operands, int64_t devices) {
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

  const SsaValue row = {"%row", {{}, DType::kI32}};
  const SsaValue sums = {"%sums", with_last_axis_as(node.outputs[0], {shares, rows})};
  const SsaValue zero = constant(context, "0", row.spec);
  const SsaValue end = constant(context, text(rows), row.spec);
  const SsaValue stride = constant(context, text(strip_rows), row.spec);
  const SsaValue zeros = constant(context, "0.0", sums.spec);
  const std::string types = context.module().types().types_of({row.spec, sums.spec});
  const SsaValues last = context.emit(text("stablehlo.while(", row.name, " = ", zero.name, ", ",
                                           sums.name, " = ", zeros.name, ") : ", types, " cond {"),
                                      {row.spec, sums.spec});
  const SsaValue goes_on =
      context.emit("stablehlo.compare LT,", {row, end}, "", {{}, DType::kBool});
  context.emit(text("stablehlo.return ", goes_on.name, " : ", context.type_of(goes_on.spec)), {});
  context.emit("} do {", {});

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
  SsaValues update = {sums,
                      reshaped(context, part, with_last_axis_as(part.spec, {shares, strip_rows}))};
  update.insert(update.end(), sums.spec.rank() - 1, zero);
  update.push_back(row);
  const SsaValues next = {context.emit("stablehlo.add", {row, stride}, "", row.spec),
                          context.emit("stablehlo.dynamic_update_slice", update, "", sums.spec)};
  context.emit(text("stablehlo.return ", mlir_operands(next), " : ", types), {});
  context.emit("}", {});
  return reshaped(context, last[1], node.outputs[0]);
}

}  // namespace packlane
