// Every op of ops.h and layers.h, compiled, against its eager result.
#include <limits>

#include "comparison.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

using In = const Tensors&;

Tensor integers(const Shape& shape, std::vector<int32_t> values) {
  return {shape, std::move(values)};
}

/// Bases and exponents.
Tensors awkward_powers() {
  return {Tensor({5}, std::vector<float>{-2, -3, -2, 0, 0}),
          Tensor({5}, std::vector<float>{3, 2, -1, 0, 2})};
}

void add_arithmetic(Comparison& cases, RandomTensors& random) {
  const Tensors pair = {random.floats({2, 1, 5}, 0.5, 2), random.floats({3, 1}, -3, -0.5)};
  cases.add("add", pair, [](In x) { return x[0] + x[1]; });
  cases.add("subtract", pair, [](In x) { return x[0] - x[1]; });
  cases.add("multiply", pair, [](In x) { return x[0] * x[1]; });
  cases.add("divide", pair, [](In x) { return x[0] / x[1]; });
  cases.add("maximum", pair, [](In x) { return maximum(x[0], -x[1]); });
  cases.add("minimum", pair, [](In x) { return minimum(x[0], abs(x[1])); });
  cases.add("clamp", pair, [](In x) { return clamp(x[0], 0.75, -x[1]); });
  cases.add("pow", pair, [](In x) { return pow(x[0], x[1]); });
  cases.add("pow of bases that are not positive", awkward_powers(),
            [](In x) { return pow(x[0], x[1]); });
  cases.add("scalars", {random.floats({})}, [](In x) { return 1e-8 * (2 - x[0]); });

  const Tensors whole = {integers({6}, {7, -7, 0, 2147483647, -100, 33}),
                         integers({6}, {2, 2, 5, 31, 33, 1})};
  cases.add("integer arithmetic", whole, [](In x) { return x[0] * x[1] + x[0] - 3; });
  cases.add("integer division", whole, [](In x) { return x[0] / x[1]; });
  cases.add("integer extremes", whole, [](In x) { return clamp(abs(x[0]), x[1], 50); });
  cases.add("bits", whole, [](In x) { return (x[0] & x[1]) | (x[0] ^ 9); });
  cases.add("shift left", whole, [](In x) { return x[0] << x[1]; });
  cases.add("shift right", whole, [](In x) { return x[0] >> x[1]; });
}

void add_comparisons(Comparison& cases, RandomTensors& random) {
  for (const DType dtype : {DType::kF32, DType::kI32}) {
    const Tensors pair = {cast(integers({3, 1}, {-1, 0, 2}), dtype),
                          cast(integers({3}, {2, -1, 0}), dtype)};
    cases.add("comparisons of " + std::string(name_of(dtype)), pair, [](In x) {
      Tensors results;
      for (const auto compare : {equal, not_equal, less, less_equal, greater, greater_equal}) {
        results.push_back(compare(x[0], x[1]));
      }
      return concat(results, 0);
    });
  }
  const Tensors pair = {random.floats({4, 5}), random.floats({5})};
  cases.add("select", pair, [](In x) { return select(less(x[1], 0), x[0], 7); });
  cases.add("logic", pair, [](In x) {
    return (less(x[0], 0) & less(x[1], 0)) ^ (less(x[0], 0.5) | less(x[1], -0.5));
  });
  const Tensor mask = less(pair[0], 0);
  cases.add("a constant mask", pair, [mask](In x) { return select(mask, x[0], x[1]); });
  cases.add("a mask as an input", {mask, pair[0]}, [](In x) { return select(x[0], x[1], 2); });
  cases.add("a mask as a weight", pair,
            [mask](In x) { return select(mask.named("mask"), x[0], x[1]); });
}

void add_functions(Comparison& cases, RandomTensors& random) {
  using Unary = Tensor (*)(const Tensor&);
  const Tensor wide = random.floats({3, 11}, -6, 6);
  const std::map<std::string, Unary> anywhere = {{"floor", floor},
                                                 {"exp", exp},
                                                 {"sin", sin},
                                                 {"cos", cos},
                                                 {"tanh", tanh},
                                                 {"erf", erf},
                                                 {"sigmoid", sigmoid},
                                                 {"relu", relu},
                                                 {"silu", silu},
                                                 {"gelu", gelu},
                                                 {"gelu_tanh", gelu_tanh}};
  for (const auto& [name, function] : anywhere) {
    cases.add(name, {wide}, [function](In x) { return function(x[0]); });
  }
  cases.add("is whole", {Tensor({3}, std::vector<float>{2, -0.5, -3})},
            [](In x) { return select(equal(x[0], floor(x[0])), x[0], 9); });
  const std::map<std::string, Unary> positive = {{"log", log}, {"sqrt", sqrt}, {"rsqrt", rsqrt}};
  for (const auto& [name, function] : positive) {
    cases.add(name, {random.floats({9}, 0.01F, 9)}, [function](In x) { return function(x[0]); });
  }
  const Tensor ties({6}, std::vector<float>{0.5, 1.5, 2.5, -0.5, -1.5, 2.75});
  cases.add("round", {ties}, [](In x) { return round(x[0]); });
  cases.add("leaky_relu", {wide}, [](In x) { return leaky_relu(x[0], 0.2); });
}

void add_types(Comparison& cases, RandomTensors& random, int64_t widest = 8) {
  const Tensor values = random.floats({12}, -100, 100);
  for (const DType dtype : {DType::kBool, DType::kI8, DType::kI16, DType::kI32, DType::kI64,
                            DType::kF16, DType::kBF16, DType::kF64}) {
    if (size_of(dtype) > widest) {
      continue;
    }
    const std::string name(name_of(dtype));
    cases.add("cast to " + name, {values}, [dtype](In x) { return cast(x[0], dtype); }, 0);
    cases.add(
        "cast from " + name, {cast(values, dtype)}, [](In x) { return cast(x[0], DType::kF32); },
        0);
    cases.add("full of " + name, {}, [dtype](In) { return full({2, 2}, 3, dtype); }, 0);
  }
  cases.add("bitcast", {values}, [](In x) { return bitcast(x[0], DType::kI32); });
  cases.add("iota", {}, [](In) { return iota(5); });
  cases.add("infinity", {values},
            [](In x) { return maximum(x[0], -std::numeric_limits<double>::infinity()); });
  cases.add("quantize", {random.floats({3, 64})},
            [](In x) { return quantize(x[0], find_format("Q8_0")); });
}

void add_movement(Comparison& cases, RandomTensors& random) {
  const Tensor box = random.floats({2, 3, 4});
  cases.add("reshape", {box},
            [](In x) { return squeeze(unsqueeze(reshape(x[0], {-1, 6}), 1), 1); });
  cases.add("transpose", {box}, [](In x) { return transpose(x[0]); });
  cases.add("permutations", {box},
            [](In x) { return transpose(transpose(x[0], {1, 2, 0}), {0, 2, 1}); });
  cases.add("slice", {box}, [](In x) { return slice(x[0], -2, 1, 3); });
  cases.add("concat", {box, random.floats({2, 1, 4})}, [](In x) { return concat(x, 1); });
  cases.add("broadcast_to", {random.floats({3, 1})},
            [](In x) { return broadcast_to(x[0], {2, 3, 4}); });
  cases.add("pad", {box}, [](In x) { return pad(x[0], {0, 1, 2}, {1, 0, 1}, 0.5); });
  for (const Shape& shape : {Shape{5}, Shape{5, 3}, Shape{5, 2, 3}}) {
    cases.add("gather from " + to_string(shape),
              {random.floats(shape), integers({2, 2}, {4, -3, 1, 99})},
              [](In x) { return gather(x[0], x[1]); });
  }
  cases.add("gather of one id", {box, integers({}, {1})}, [](In x) { return gather(x[0], x[1]); });
  for (const int start : {-2, 1, 9}) {
    const Tensors inputs = {box, integers({}, {start}), random.floats({2, 3, 2})};
    cases.add("dynamic_slice at " + std::to_string(start), inputs,
              [](In x) { return dynamic_slice(x[0], 2, x[1], 2); });
    cases.add("dynamic_update at " + std::to_string(start), inputs,
              [](In x) { return dynamic_update(x[0], 2, x[1], x[2]); });
  }
}

void add_reductions(Comparison& cases, RandomTensors& random) {
  const Tensor box = random.floats({3, 4, 5}, -9, -1);
  cases.add("reduce_sum", {box}, [](In x) { return reduce_sum(x[0], {0, 2}); });
  cases.add("reduce_mean", {box}, [](In x) { return reduce_mean(x[0], {0, 1, 2}); });
  for (const Tensor& input : {box, cast(box, DType::kI32)}) {
    const std::string of_type = " of " + std::string(name_of(input.dtype()));
    cases.add("reduce_max" + of_type, {input}, [](In x) { return reduce_max(x[0], {1}, true); });
    cases.add("reduce_min" + of_type, {input}, [](In x) { return reduce_min(-x[0], {-1}); });
    cases.add("argmax" + of_type, {input}, [](In x) { return argmax(x[0], 1); });
  }
  cases.add("softmax", {box * 30}, [](In x) { return softmax(x[0]); });
  cases.add("log_softmax", {box}, [](In x) { return log_softmax(x[0], 1); });
  const Tensors normed = {box, random.floats({5}), cast(random.floats({5}), DType::kF16)};
  cases.add("rms_norm", normed, [](In x) { return rms_norm(x[0], x[2], 0.5); });
  cases.add("layer_norm", normed, [](In x) { return layer_norm(x[0], x[1], x[2], 0.5); });
}

void add_products(Comparison& cases, RandomTensors& random) {
  const std::vector<std::pair<Shape, Shape>> shapes = {
      {{3, 4}, {4, 5}},    {{4}, {4, 5}},          {{3, 4}, {4}},       {{4}, {4}},
      {{2, 3, 4}, {4, 5}}, {{2, 3, 4}, {2, 4, 5}}, {{3, 4}, {2, 4, 5}}, {{2, 1, 3, 4}, {3, 4, 5}}};
  for (const auto& [left, right] : shapes) {
    cases.add("matmul of " + to_string(left) + " and " + to_string(right),
              {random.floats(left), random.floats(right)}, [](In x) { return matmul(x[0], x[1]); });
  }
  cases.add("matmul with a batched transpose", {random.floats({2, 3, 4}), random.floats({2, 5, 4})},
            [](In x) { return matmul(x[0], transpose(x[1])); });
  cases.add("linear", {random.floats({2, 3, 4}), random.floats({5, 4}), random.floats({5})},
            [](In x) { return linear(x[0], x[1], x[2]); });
}

void add_windows(Comparison& cases, RandomTensors& random) {
  const Tensor image = random.floats({2, 4, 7, 6}, -2, -1);
  const Window awkward = {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}};
  cases.add("conv2d", {image, random.floats({3, 4, 3, 2})},
            [](In x) { return conv2d(x[0], x[1]); });
  for (const int64_t groups : {1, 2, 4}) {
    cases.add("conv2d in groups: " + std::to_string(groups),
              {image, random.floats({8, 4 / groups, 3, 2})},
              [=](In x) { return conv2d(x[0], x[1], awkward, groups); });
  }
  cases.add("depthwise conv2d", {image, random.floats({4, 1, 3, 3})},
            [](In x) { return conv2d(x[0], x[1], {}, 4); });
  cases.add("max_pool2d", {image}, [=](In x) { return max_pool2d(x[0], {2, 3}, awkward); });
  cases.add("average_pool2d", {image}, [=](In x) { return average_pool2d(x[0], {2, 3}, awkward); });
}

TEST(pow_takes_bases_that_are_not_positive) {
  const Tensors operands = awkward_powers();
  CHECK_EQ(pow(operands[0], operands[1]).to_floats(), std::vector<float>{-8, 9, -0.5, 1, 0});
  CHECK(std::isnan(pow(operands[0], 0.5).to_floats()[0]));
}

TEST(elementwise_ops_match_eager) {
  RandomTensors random(1);
  Comparison cases;
  add_arithmetic(cases, random);
  add_comparisons(cases, random);
  add_functions(cases, random);
  add_types(cases, random);
  cases.check(TargetOptimizers::find("generic"));
}

TEST(movement_and_reductions_match_eager) {
  RandomTensors random(2);
  Comparison cases;
  add_movement(cases, random);
  add_reductions(cases, random);
  cases.check(TargetOptimizers::find("generic"));
}

TEST(products_and_windows_match_eager) {
  RandomTensors random(3);
  Comparison cases;
  add_products(cases, random);
  add_windows(cases, random);
  cases.check(TargetOptimizers::find("generic"));
}

TEST(an_op_without_a_lowering_is_an_error_that_names_it) {
  static const Op kOp = {
      .name = "eager_only",
      .infer = [](const TensorSpecs& operands, const Attributes&) { return operands; },
      .evaluate = [](In operands, const Attributes&, const TensorSpecs&) { return operands; }};
  const Tensor weight = full({2}, 1).named("blk.0.odd");
  const Graph graph = graph_of({}, [&](In) { return apply_op(kOp, {weight})[0]; });
  CHECK_THROWS(module_of(graph), "eager_only of 'blk.0.odd': the op cannot be lowered");
}

TEST(sines_and_cosines_of_large_angles_have_the_accuracy_of_f32) {
  RandomTensors random(3);
  Comparison cases;
  for (const float limit : {10.0F, 131071.0F, 1e7F}) {
    const Tensors angles = {random.floats({999}, -limit, limit)};
    cases.add("sin", angles, [](In x) { return sin(x[0]); }, 1e-6);
    cases.add("cos", angles, [](In x) { return cos(x[0]); }, 1e-6);
  }
  cases.check(TargetOptimizers::find("generic"));
  cases.check(TargetOptimizers::find("host"));
}

TEST(ops_whose_threads_would_share_memory_match_eager_execution_on_vulkan) {
  skip_unless_slow_tests_run();
  RandomTensors random(4);
  Comparison cases;
  cases.add("softmax", {random.floats({4, 37})}, [](In x) { return softmax(x[0], 0); });
  const Tensor filters = cast(random.floats({256, 32, 1, 3}), DType::kF16).named("filters");
  cases.add("conv2d", {random.floats({1, 32, 1, 20})},
            [filters](In x) { return conv2d(x[0], filters, {.padding = {0, 1}}); });
  add_reductions(cases, random);
  add_windows(cases, random);
  add_products(cases, random);
  cases.check(vulkan_target().portable());
}

TEST(the_gpu_kernels_compute_every_op) {
  skip_unless_slow_tests_run();
  RandomTensors random(5);
  Comparison cases;
  add_arithmetic(cases, random);
  add_comparisons(cases, random);
  add_functions(cases, random);
  add_types(cases, random, 4);
  add_movement(cases, random);
  add_reductions(cases, random);
  add_products(cases, random);
  add_windows(cases, random);
  cases.add("sin", {random.floats({99}, -131071, 131071)}, [](In x) { return sin(x[0]); });
  cases.check(vulkan_target());
}

}  // namespace
}  // namespace packlane::testing
