// Every format and every block order, compiled, against the eager result of the row-major weight.
#include "comparison.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

/// One whole tile and a part of another.
constexpr int64_t kRows = 11;

/// Three blocks wide, or three of the kernels' groups if blocks are smaller.
Tensor sample_weight(RandomTensors& random, const Format& format) {
  return random.weight(format,
                       {kRows, 3 * std::max<int64_t>(32, format.encoding.block_elements())});
}

/// Tuned kernels round x to steps of at most peak(x) / 127. The errors are independent and uniform,
/// so that of a product has a deviation of step / sqrt(12) times the length of the weight's row.
/// This allows five deviations.
double int8_tolerance(const Tensor& x, const Tensor& weight) {
  const double longest_row = peak_of(sqrt(reduce_sum(weight * weight, {1})));
  return 5 * peak_of(x) / 127 / std::sqrt(12) * longest_row / peak_of(linear(x, weight));
}

void add_product(Comparison& cases, const Tensor& x, const Tensor& weight, const Tensor& declared,
                 double tolerance) {
  cases.add(
      "product of " + to_string(x.shape()) + " with " + to_string(declared.spec()), {x},
      [=](const Tensors& in) { return linear(in[0], in[0].is_traced() ? declared : weight); },
      tolerance);
}

void add_gather(Comparison& cases, const Tensor& weight, const Tensor& declared) {
  const Tensor ids({6}, std::vector<int32_t>{10, 0, 7, 8, -1, 11});
  cases.add("gather from " + to_string(declared.spec()), {ids}, [=](const Tensors& in) {
    return gather(in[0].is_traced() ? declared : weight, in[0]);
  });
}

/// Compiling a decoder takes long, so the formats take turns in the orders. The eager tests move
/// the blocks of every format in every order, with the same ops.
TEST(portable_code_reads_every_format_and_order) {
  RandomTensors random(10);
  const std::vector<BlockOrder> orders = sample_orders();
  Comparison cases;
  size_t turn = 0;
  for (const Format* format : all_formats()) {
    const Tensor weight = sample_weight(random, *format);
    add_product(cases, random.floats({2, weight.size(1)}), weight,
                in_order(weight, orders[turn % orders.size()]), Comparison::kRounding);
    ++turn;
    add_gather(cases, weight, in_order(weight, orders[turn % orders.size()]));
  }
  cases.check(TargetOptimizers::find("generic"));
}

TEST(portable_code_multiplies_in_its_feed_order) {
  RandomTensors random(14);
  Comparison cases;
  for (const auto& [name, rows] :
       {std::pair("Q4_K", 1), {"Q6_K", 3}, {"IQ2_XS", 1}, {"MXFP4", 9}}) {
    const Tensor weight = sample_weight(random, find_format(name));
    add_product(cases, random.floats({rows, weight.size(1)}), weight, weight,
                Comparison::kRounding);
  }
  cases.check(TargetOptimizers::find("generic"));
}

TEST(tuned_kernels_read_the_feed_order) {
  const Target target = tuned_target();
  RandomTensors random(11);
  Comparison cases;
  for (const Format* format : all_formats()) {
    const Tensor weight = sample_weight(random, *format);
    // One row takes the matvec kernel, and more the matmul kernel.
    for (const int64_t rows : {1, 5}) {
      const Tensor x = random.floats({rows, weight.size(1)});
      add_product(
          cases, x, weight, weight,
          format->encoding.is_per_element() ? Comparison::kRounding : int8_tolerance(x, weight));
    }
    add_gather(cases, weight, weight);
  }
  const ResolvedComputeGraph resolved = dag_pipeline_for(target).run(cases.graph());
  const StableHloModule module = emit_module({resolved});
  for (const char* object : {"kernels/q4_k.o", "kernels/q8_0.o", "kernels/f16.o"}) {
    CHECK(module.kernel_objects.contains(object));
  }
  cases.check(module, target);
}

TEST(gpu_kernels_read_every_format) {
  skip_unless_slow_tests_run();
  for (const char* name : {"vulkan", "vulkan:desktop"}) {
    const Target target = vulkan_target(name);
    const bool rounds = target.name != "vulkan";
    RandomTensors random(15);
    const std::vector<BlockOrder> orders = sample_orders();
    Comparison cases;
    size_t turn = 0;
    for (const Format* format : all_formats()) {
      const Tensor weight = sample_weight(random, *format);
      for (const int64_t rows : {1, 5}) {
        const Tensor x = random.floats({rows, weight.size(1)});
        add_product(cases, x, weight, weight,
                    rounds && !format->encoding.is_per_element() ? int8_tolerance(x, weight)
                                                                 : Comparison::kRounding);
      }
      add_gather(cases, weight,
                 in_order(weight, orders[(turn++ + (rounds ? 2 : 0)) % orders.size()]));
    }
    const ResolvedComputeGraph resolved = dag_pipeline_for(target).run(cases.graph());
    CHECK(find_expansions(resolved.graph()).empty());
    cases.check(emit_module({resolved}), target);
  }
}

TEST(a_tuned_target_runs_carried_orders_with_portable_code) {
  const Target target = tuned_target();
  RandomTensors random(12);
  const Tensor weight = sample_weight(random, find_format("Q8_0"));
  Comparison cases;
  for (const BlockOrder order :
       {BlockOrder::row_major(), BlockOrder::input_block_major(), BlockOrder::row_tiles(4)}) {
    add_product(cases, random.floats({1, 96}), weight, in_order(weight, order),
                Comparison::kRounding);
  }
  cases.check(target);
}

TEST(bytes_in_another_order_than_declared_give_other_numbers) {
  RandomTensors random(13);
  const Tensor weight =
      in_order(sample_weight(random, find_format("Q8_0")).named("w"), BlockOrder::row_major());
  const Tensor x = random.floats({1, 96});
  const Target target = TargetOptimizers::find("generic");
  StableHloModule module =
      module_of(graph_of({x}, [&](const Tensors& in) { return linear(in[0], weight); }), target);
  module.parameters[0].spec = in_order(weight, BlockOrder::input_block_major()).spec();
  const Tensor expected = linear(x, weight);
  const Tensor actual = CompiledModule(module, target).call("main", {x})[0];
  CHECK(peak_of(actual - expected) > 0.1 * peak_of(expected));
}

}  // namespace
}  // namespace packlane::testing
