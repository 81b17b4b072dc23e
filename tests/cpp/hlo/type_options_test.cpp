// The options that put encodings into types, for other compilers.
#include "comparison.h"
#include "graph_queries.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

using In = const Tensors&;

TEST(iree_parses_encodings_on_types) {
  RandomTensors random(80);
  const Tensor weight =
      in_order(random.weight(find_format("Q8_0"), {5, 96}), BlockOrder::row_tiles(8)).named("w");
  const Graph graph = graph_of({random.floats({2, 96})}, [&](In x) {
    return linear(x[0] + gather(weight, iota(2)), concat({weight, slice(weight, 0, 1, 3)}, 0));
  });
  for (const WeightPlacement placement :
       {WeightPlacement::kArchive, WeightPlacement::kInline, WeightPlacement::kArguments}) {
    const EmitOptions options = {.weights = placement, .encodings_on_types = true};
    const std::string parsed = parsed_by_iree(module_of(graph, std::nullopt, options));
    const std::string type = R"(tensor<816xi8, {bits = 8 : i64, block_bytes = 34 : i64, )"
                             R"(block_elems = 32 : i64, block_order = "ROW_TILES_8")";
    CHECK(occurrences(parsed, type) > 0);
  }
  CHECK_EQ(occurrences(module_of(graph).text, "xi8, {"), 0);
}

/// Q8_0 [2, 64] from the f16 bits of its four scales. Codes count up from `first_code`.
Tensor with_scales(const std::string& name, const std::vector<uint16_t>& scales,
                   int first_code = -60) {
  std::vector<uint8_t> bytes;
  for (const uint16_t scale : scales) {
    bytes.push_back(scale & 0xff);
    bytes.push_back(scale >> 8);
    for (int i = 0; i < 32; ++i) {
      bytes.push_back(static_cast<uint8_t>(first_code++));
    }
  }
  return Tensor(TensorData({2, 64}, find_encoding("Q8_0"), SharedBytes::own(bytes))).named(name);
}

constexpr uint16_t kHalf = 0x3800;
constexpr uint16_t kMinusHalf = 0xb800;
constexpr uint16_t kQuarter = 0x3400;

TEST(quant_types_appear_only_where_they_are_exact_and_run) {
  const Tensors weights = {
      with_scales("per_tensor", {kHalf, kHalf, kHalf, kHalf}),
      in_order(with_scales("per_row", {kHalf, kMinusHalf, kQuarter, kQuarter}),
               BlockOrder::input_block_major()),
      with_scales("per_block", {kHalf, kHalf, kHalf, kQuarter}),
      with_scales("zero_scale", {kHalf, kHalf, 0, 0}),
      with_scales("code_without_a_negative", {kMinusHalf, kMinusHalf, kHalf, kHalf}, -128)};
  Comparison cases;
  for (const Tensor& weight : weights) {
    const std::string name = *weight.spec().identity();
    cases.add("values of " + name, {}, [=](In) { return cast(weight, DType::kF32); }, 0);
    cases.add("product with " + name, {RandomTensors(81).floats({3, 64})},
              [=](In x) { return linear(x[0], weight); });
  }
  Target target = TargetOptimizers::find("generic");
  target.passes.push_back(std::make_shared<QuantTypesPass>());
  const StableHloModule module = module_of(cases.graph(), target);

  const std::string parsed = parsed_by_iree(module);
  CHECK_EQ(occurrences(parsed, "stablehlo.uniform_dequantize"), 2);
  CHECK(occurrences(parsed, "tensor<64x2x!quant.uniform<i8:f32, 5.000000e-01>>") > 0);
  CHECK(occurrences(parsed, "!quant.uniform<i8:f32:1, {5.000000e-01,2.500000e-01}>") > 0);
  cases.check(module, target);
}

}  // namespace
}  // namespace packlane::testing
