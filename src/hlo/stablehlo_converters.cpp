#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/text.h"
#include "hlo/angles.h"
#include "hlo/converters.h"
#include "hlo/mlir_text.h"
#include "hlo/module_writer.h"
#include "hlo/regions.h"
#include "packlane/tensor/ops.h"
#include "tensor/recorder.h"

namespace packlane {
namespace {

std::vector<int64_t> axis_range(int64_t first, int64_t last) {
  std::vector<int64_t> axes(last - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

/// One node, with shorthands for writing it.
struct NodeWriter {
  ConversionContext& context;
  const Node& node;
  const SsaValues& operands;
  const TensorSpec& result = node.outputs[0];
  const Attributes& attributes = node.attributes;

  [[nodiscard]] SsaValue emit(std::string_view op, const SsaValues& inputs,
                              std::string_view settings = "") const {
    return context.emit(text("stablehlo.", op), inputs, settings, result);
  }

  /// For the ops that have no short form.
  [[nodiscard]] SsaValue emit_generic(std::string_view op, const SsaValues& inputs,
                                      std::string_view rest) const {
    return context.emit(text("\"stablehlo.", op, "\"(", mlir_operands(inputs), ") ", rest, " : ",
                             context.function_type(inputs, {result})),
                        {result})[0];
  }

  [[nodiscard]] SsaValue splat(const TensorSpec& spec, double value) const {
    std::string literal = value != 0 ? "dense<true>" : "dense<false>";
    if (spec.dtype == DType::kI32) {
      literal = text("dense<", static_cast<int64_t>(value), ">");
    } else if (spec.dtype == DType::kF32 && std::isfinite(static_cast<float>(value))) {
      literal = text("dense<", mlir_float(static_cast<float>(value)), ">");
    } else if (spec.dtype != DType::kBool) {
      const RecorderScope eager(nullptr);
      literal = mlir_elements(full({}, value, spec.dtype).data().bytes().view, spec);
    }
    return context.emit(text("stablehlo.constant ", literal, " : ", context.type_of(spec)),
                        {spec})[0];
  }

  [[nodiscard]] SsaValue broadcast(const SsaValue& value) const {
    if (value.spec.shape == result.shape) {
      return value;
    }
    const Shape axes = axis_range(result.rank() - value.spec.rank(), result.rank());
    return context.emit("stablehlo.broadcast_in_dim", {value}, text(", dims = ", axes),
                        {result.shape, value.spec.dtype});
  }

  [[nodiscard]] SsaValues broadcast_all() const {
    SsaValues values;
    for (const SsaValue& operand : operands) {
      values.push_back(broadcast(operand));
    }
    return values;
  }

  /// The value that changes nothing under the node's "kind" of reduction.
  [[nodiscard]] SsaValue neutral() const {
    const std::string& kind = attributes.word("kind");
    const bool is_integer = result.dtype == DType::kI32;
    const double highest =
        is_integer ? std::numeric_limits<int32_t>::max() : std::numeric_limits<double>::infinity();
    const double extreme = kind == "minimum" ? highest : -highest - 1;
    return splat({{}, result.dtype}, kind == "add" ? 0 : extreme);
  }

  /// The operand, or two, of a dynamic op, then a start for each axis.
  [[nodiscard]] SsaValues with_starts(SsaValues inputs) const {
    const SsaValue zero = splat({{}, DType::kI32}, 0);
    for (int64_t axis = 0; axis < result.rank(); ++axis) {
      inputs.push_back(axis == attributes.integer("axis") ? operands[1] : zero);
    }
    return inputs;
  }
};

SsaValue lower_slice(const NodeWriter& op) {
  std::vector<std::string> ranges;
  for (int64_t axis = 0; axis < op.result.rank(); ++axis) {
    const int64_t start =
        axis == op.attributes.integer("axis") ? op.attributes.integer("start") : 0;
    ranges.push_back(text(start, ":", start + op.result.shape[axis]));
  }
  return op.emit("slice", op.operands, text(" [", join(ranges), "]"));
}

SsaValue lower_strided_slice(const NodeWriter& op) {
  const int64_t axis = op.attributes.integer("axis");
  const int64_t step = op.attributes.integer("step");
  const int64_t start = op.attributes.integer("start");
  const int64_t last = start + (op.result.shape[axis] - 1) * step;
  std::vector<std::string> ranges;
  for (const int64_t size : op.result.shape) {
    ranges.push_back(text("0:", size));
  }
  ranges[axis] = text(start, ":", last + 1, ":", step);
  return op.emit("slice", op.operands, text(" [", join(ranges), "]"));
}

SsaValue lower_take(const NodeWriter& op) {
  const int64_t id_rank = op.operands[1].spec.rank();
  Shape sizes = op.operands[0].spec.shape;
  const TensorSpec ids = {op.operands[1].spec.shape, DType::kI32};
  // StableHLO clamps the ids, but not every compiler does.
  SsaValue clamped = op.context.emit(
      "stablehlo.clamp",
      {op.splat(ids, 0), op.operands[1], op.splat(ids, static_cast<double>(sizes[0] - 1))}, "",
      ids);
  if (sizes.size() == 1) {
    // Only with the index vector as an axis does IREE fuse a look-up with what computes its ids.
    TensorSpec vectors = ids;
    vectors.shape.push_back(1);
    clamped = op.context.emit("stablehlo.reshape", {clamped}, "", vectors);
  }
  sizes[0] = 1;
  const Shape offset_axes = axis_range(id_rank, op.result.rank());
  return op.emit_generic(
      "gather", {op.operands[0], clamped},
      text("<{dimension_numbers = #stablehlo.gather<",
           offset_axes.empty() ? "" : text("offset_dims = ", offset_axes, ", "),
           "collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = ", id_rank,
           ">, slice_sizes = array<i64: ", join(sizes), ">}>"));
}

SsaValue lower_reduce(const NodeWriter& op) {
  const SsaValues inputs = {op.operands[0], op.neutral()};
  return op.context.emit(
      text("stablehlo.reduce(", inputs[0].name, " init: ", inputs[1].name, ") applies stablehlo.",
           op.attributes.word("kind"), " across dimensions = ", op.attributes.list("axes"), " : ",
           op.context.function_type(inputs, {op.result})),
      {op.result})[0];
}

SsaValue lower_dot(const NodeWriter& op) {
  const int64_t right_rank = op.operands[1].spec.rank();
  const Shape batch = axis_range(0, right_rank - 2);
  return op.emit("dot_general", op.operands,
                 text(batch.empty() ? "" : text(", batching_dims = ", batch, " x ", batch),
                      ", contracting_dims = [", op.operands[0].spec.rank() - 1, "] x [",
                      right_rank - (op.attributes.flag("transposed") ? 1 : 2), "]"));
}

std::string padding_pairs(const NodeWriter& op) {
  const Shape& padding = op.attributes.list("padding");
  return text(Shape(2, padding[0]), ", ", Shape(2, padding[1]));
}

SsaValue lower_convolution(const NodeWriter& op) {
  return op.context.emit(
      text(
          "stablehlo.convolution(", mlir_operands(op.operands),
          ") dim_numbers = [b, f, 0, 1]x[o, i, 0, 1]->[b, f, 0, 1], window = {stride = ",
          op.attributes.list("stride"), ", pad = [", padding_pairs(op),
          "], rhs_dilate = ", op.attributes.list("dilation"),
          "} {batch_group_count = 1 : i64, feature_group_count = ", op.attributes.integer("groups"),
          " : i64} : ", op.context.function_type(op.operands, {op.result})),
      {op.result})[0];
}

SsaValue lower_pool(const NodeWriter& op) {
  const auto window = [&op](std::string_view name) {
    return text("array<i64: 1, 1, ", join(op.attributes.list(name)), ">");
  };
  const std::string scalar = op.context.type_of({{}, DType::kF32});
  return op.emit_generic(
      "reduce_window", {op.operands[0], op.neutral()},
      text("<{window_dimensions = ", window("size"), ", window_strides = ", window("stride"),
           ", window_dilations = ", window("dilation"), ", padding = dense<[[0, 0], [0, 0], ",
           padding_pairs(op), "]> : ", op.context.type_of({{4, 2}, DType::kI64}),
           "}> ({\n    ^bb0(%a: ", scalar, ", %b: ", scalar, "):\n      %c = stablehlo.",
           op.attributes.word("kind"), " %a, %b : ", scalar,
           "\n      stablehlo.return %c : ", scalar, "\n    })"));
}

SsaValue lower_uniform_dequantize(const NodeWriter& op) {
  std::vector<float> scales;
  for (const int64_t bits : op.attributes.list("scale_bits")) {
    scales.push_back(std::bit_cast<float>(static_cast<int32_t>(bits)));
  }
  const SsaValue& codes = op.operands[0];
  const std::string type = TypeMapper::quantized_type(codes.spec.shape, scales,
                                                      op.attributes.contains("zero_points")
                                                          ? op.attributes.list("zero_points")
                                                          : Shape(scales.size()));
  const SsaValue typed = op.context.emit(text("stablehlo.bitcast_convert ", codes.name, " : (",
                                              op.context.type_of(codes.spec), ") -> ", type),
                                         {codes.spec})[0];
  return op.context.emit(text("stablehlo.uniform_dequantize ", typed.name, " : (", type, ") -> ",
                              op.context.type_of(op.result)),
                         {op.result})[0];
}

/// Between a packed tensor and its bytes, only the type's encoding attribute can differ.
SsaValue lower_same_bytes(const NodeWriter& op) {
  if (op.context.type_of(op.operands[0].spec) == op.context.type_of(op.result)) {
    return {op.operands[0].name, op.result};
  }
  return op.emit("reshape", op.operands);
}

SsaValues reshaped_all(ConversionContext& context, SsaValues values, const TensorSpecs& specs) {
  for (size_t i = 0; i < values.size(); ++i) {
    if (specs[i].rank() > 0) {
      values[i] = context.emit("stablehlo.reshape", {values[i]}, "", specs[i]);
    }
  }
  return values;
}

SsaValues lower_loop(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const auto first_carried = operands.end() - 1 - std::ssize(node.outputs);
  const SsaValues initial(first_carried, operands.end() - 1);
  Node body = node;
  body.op = &node.attributes.body("body");
  body.backend.reset();
  // IREE crashes if a loop starts from a global's own value, whose size it does not take for a
  // constant. So the values are carried in another shape.
  TensorSpecs carried;
  for (const TensorSpec& spec : specs_of(initial)) {
    carried.push_back(spec.is_packed() ? TensorSpec{{spec.stored_bytes()}, DType::kI8}
                                       : TensorSpec{spec.shape, spec.dtype});
    if (spec.rank() > 0) {
      carried.back().shape.insert(carried.back().shape.begin(), 1);
    }
  }
  const auto step = [&](const SsaValues& current) {
    SsaValues inputs(operands.begin(), first_carried);
    std::ranges::copy(reshaped_all(context, current, specs_of(initial)),
                      std::back_inserter(inputs));
    return reshaped_all(context, context.module().write_op(context, body, inputs), carried);
  };
  return reshaped_all(
      context, emit_while(context, reshaped_all(context, initial, carried), operands.back(), step),
      specs_of(initial));
}

using Converters = std::map<std::string_view, Converter>;

Converters make_converters() {
  Converters converters;
  const auto add = [&converters](std::string_view name,
                                 const std::function<SsaValue(const NodeWriter&)>& lower) {
    converters[name] = [lower](ConversionContext& context, const Node& node,
                               const SsaValues& operands) {
      return SsaValues{lower({context, node, operands})};
    };
  };
  for (const std::string_view name : {"add",         "subtract",
                                      "multiply",    "divide",
                                      "maximum",     "minimum",
                                      "power",       "and",
                                      "or",          "xor",
                                      "shift_left",  "shift_right_logical",
                                      "select",      "round_nearest_even",
                                      "exponential", "log",
                                      "sqrt",        "rsqrt",
                                      "tanh",        "logistic"}) {
    add(name, [name](const NodeWriter& op) { return op.emit(name, op.broadcast_all()); });
  }
  for (const std::string_view name : {"sine", "cosine"}) {
    add(name, [name](const NodeWriter& op) {
      const SsaValue angles = reduce_angles(
          op.operands[0],
          [&op](std::string_view step, const SsaValues& inputs) { return op.emit(step, inputs); },
          [&op](double number) { return op.splat(op.result, number); });
      return op.emit(name, {angles});
    });
  }
  for (const auto& [name, direction] : {std::pair("equal", "EQ"), std::pair("not_equal", "NE"),
                                        std::pair("less", "LT"), std::pair("less_equal", "LE")}) {
    add(name, [compare = text("compare ", direction, ",")](const NodeWriter& op) {
      return op.emit(compare, op.broadcast_all());
    });
  }
  add("cast", [](const NodeWriter& op) { return op.emit("convert", op.operands); });
  add("bitcast", [](const NodeWriter& op) { return op.emit("bitcast_convert", op.operands); });
  add("reshape", [](const NodeWriter& op) { return op.emit("reshape", op.operands); });
  add("broadcast", [](const NodeWriter& op) { return op.broadcast(op.operands[0]); });
  add("full",
      [](const NodeWriter& op) { return op.splat(op.result, op.attributes.number("value")); });
  add("iota", [](const NodeWriter& op) {
    return op.context.emit("stablehlo.iota dim = 0 : " + op.context.type_of(op.result),
                           {op.result})[0];
  });
  add("transpose", [](const NodeWriter& op) {
    return op.emit("transpose", op.operands, text(", dims = ", op.attributes.list("permutation")));
  });
  add("concat", [](const NodeWriter& op) {
    return op.emit("concatenate", op.operands, text(", dim = ", op.attributes.integer("axis")));
  });
  add("pad", [](const NodeWriter& op) {
    return op.emit("pad", op.operands,
                   text(", low = ", op.attributes.list("before"), ", high = ",
                        op.attributes.list("after"), ", interior = ", Shape(op.result.rank(), 0)));
  });
  add("dynamic_slice", [](const NodeWriter& op) {
    return op.emit("dynamic_slice", op.with_starts({op.operands[0]}),
                   text(", sizes = ", op.result.shape));
  });
  add("dynamic_update", [](const NodeWriter& op) {
    return op.emit("dynamic_update_slice", op.with_starts({op.operands[0], op.operands[2]}));
  });
  add("barrier", [](const NodeWriter& op) {
    return op.context.emit(text("stablehlo.optimization_barrier ", op.operands[0].name, " : ",
                                op.context.type_of(op.result)),
                           {op.result})[0];
  });
  add("slice", lower_slice);
  add("strided_slice", lower_strided_slice);
  add("take", lower_take);
  add("take_codes", lower_take);
  add("widen_codes", [](const NodeWriter& op) { return op.emit("convert", op.operands); });
  add("reduce", lower_reduce);
  add("dot", lower_dot);
  add("convolution", lower_convolution);
  add("pool", lower_pool);
  add("uniform_dequantize", lower_uniform_dequantize);
  add("stored_bytes", lower_same_bytes);
  add("from_stored_bytes", lower_same_bytes);
  converters["loop"] = lower_loop;
  return converters;
}

}  // namespace

const Converter* find_converter(std::string_view op) {
  static const Converters kConverters = make_converters();
  const auto entry = kConverters.find(op);
  return entry == kConverters.end() ? nullptr : &entry->second;
}

}  // namespace packlane
