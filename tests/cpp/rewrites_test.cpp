// What each pass makes of a graph. The interpreter shows that the values stay.
#include "comparison.h"
#include "graph/interpreter.h"
#include "graph_queries.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"
#include "tensor/decoder_ops.h"

namespace packlane::testing {
namespace {

using In = const Tensors&;

Graph rewritten(const PassPipeline& pipeline, In inputs, const Function& function) {
  Graph graph = pipeline.run(graph_of(inputs, function)).graph();
  const Tensor expected = function(inputs);
  CHECK_CLOSE(Interpreter().run(graph, inputs)[0].to_floats(), expected.to_floats(),
              1e-5 * peak_of(expected));
  return graph;
}

template <class Pass>
Graph after(In inputs, const Function& function) {
  return rewritten({std::nullopt, {std::make_shared<Pass>()}}, inputs, function);
}

Graph fused(In inputs, const Function& function) {
  return rewritten(dag_pipeline_for(std::nullopt), inputs, function);
}

std::string roles_of(const Graph& graph, std::string_view op) {
  return only_node(graph, op).attributes.word("operands");
}

struct Layer {
  RandomTensors random{50};
  Tensor x = random.floats({3, 64});
  Tensor norm = random.floats({64});
  Tensor bias = random.floats({64});
  Tensor first = random.weight(find_format("Q8_0"), {64, 64});
  Tensor second = random.weight(find_format("Q4_0"), {64, 64});

  [[nodiscard]] Tensor projection(const Tensor& input) const {
    return input + linear(rms_norm(input, norm, 1e-5), first, bias);
  }

  [[nodiscard]] Tensor gate(const Tensor& input) const {
    const Tensor normed = rms_norm(input, norm, 1e-5);
    return linear(normed, second) * silu(linear(normed, first, bias));
  }

  [[nodiscard]] Tensor siblings(const Tensor& input) const {
    return maximum(linear(input, first), linear(input, second, bias));
  }
};

TEST(weights_with_the_same_bytes_and_layout_become_one) {
  const Layer layer;
  const Tensor named = layer.first.named("tied");
  const Tensor reordered = in_order(layer.first, BlockOrder::input_block_major());
  const Graph graph = after<SharedWeightEliminationPass>(
      {}, [&](In) { return layer.first + named + reordered + layer.second; });
  CHECK_EQ(std::ranges::count(graph.nodes, NodeKind::kWeight, &Node::kind), 3);
  CHECK(!spec_named(graph, "tied").block_order());
}

TEST(transposes_join_cancel_and_fold) {
  RandomTensors random(51);
  const Tensors inputs = {random.floats({2, 3, 4}), random.floats({2, 5, 4})};
  const auto simplified = [&](const Function& function) {
    return after<TransposeEliminationPass>(inputs, function);
  };
  const Graph joined =
      simplified([](In x) { return transpose(transpose(x[0], {1, 2, 0}), {0, 2, 1}); });
  CHECK_EQ(only_node(joined, "transpose").attributes.list("permutation"), Shape{1, 0, 2});
  CHECK_EQ(op_names(simplified([](In x) { return transpose(transpose(x[0])); })), Names{});
  CHECK_EQ(op_names(simplified([](In x) { return matmul(x[0], transpose(x[1])); })),
           Names{"matmul"});
  const Graph kept = simplified([](In x) {
    return matmul(slice(x[0], 2, 0, 2), transpose(slice(x[1], 1, 0, 2), {1, 0, 2}));
  });
  CHECK(!only_node(kept, "matmul").attributes.flag("transposed"));
}

TEST(dead_code_goes_and_unused_arguments_stay) {
  const Graph graph = fused({full({2}, 1), full({3}, 2)}, [](In x) {
    (void)exp(x[0]);
    return tanh(x[1]);
  });
  CHECK_EQ(op_names(graph), Names{"tanh"});
  CHECK_EQ(std::ranges::count(graph.nodes, NodeKind::kInput, &Node::kind), 2);
}

TEST(a_norm_a_bias_and_a_residual_fold_into_the_product) {
  const Layer layer;
  const Graph graph = fused({layer.x}, [&](In x) { return layer.projection(x[0]); });
  CHECK_EQ(op_names(graph), Names{"linear"});
  CHECK_EQ(roles_of(graph, "linear"), "x,norm,weight,bias,residual");
}

TEST(a_gate_folds_into_one_op) {
  const Layer layer;
  const Graph graph = fused({layer.x}, [&](In x) { return layer.gate(x[0]); });
  CHECK_EQ(op_names(graph), Names{"gated_linear"});
  CHECK_EQ(roles_of(graph, "gated_linear"), "x,norm,weight,bias,weight");
}

TEST(products_of_one_input_join) {
  const Layer layer;
  const Graph graph = fused({layer.x}, [&](In x) { return layer.siblings(x[0]); });
  CHECK_EQ(roles_of(graph, "linear"), "x,weight,weight,bias");
}

TEST(a_product_with_two_readers_is_not_folded) {
  const Layer layer;
  const Graph graph = fused({layer.x}, [&](In x) {
    const Tensor product = linear(x[0], layer.first);
    return maximum(product + layer.bias, product);
  });
  CHECK_EQ(op_names(graph), Names{"linear", "add", "maximum"});
}

TEST(rotations_fold_into_attention_and_the_span_reaches_products) {
  Layer layer;
  const Tensor angles = layer.random.floats({3, 16});
  const Tensor empty = full({2, 8, 32}, 0, DType::kF16);
  const Tensor span({2}, std::vector<int32_t>{2, 3});
  const Graph graph = fused({layer.x, span, angles}, [&](In in) {
    const RotaryAngles turn = {cos(in[2]), sin(in[2]), true};
    const Tensor x = valid_rows(in[0], in[1]);
    KvCache cache = {empty, empty};
    return attention(rotary(linear(x, layer.first), turn, 32), rotary(x, turn, 32), x, cache, in[1],
                     0.1);
  });
  CHECK_EQ(op_names(graph), Names{"linear", "cosine", "sine", "attention"});
  CHECK(only_node(graph, "attention").attributes.flag("pairs_halves"));
  CHECK_EQ(roles_of(graph, "linear"), "x,weight,span");
}

TEST(a_weight_is_decoded_once_for_all_readers) {
  const Layer layer;
  const Graph graph = fused({}, [&](In) { return tanh(layer.first) + sin(layer.first); });
  CHECK_EQ(std::ranges::count(op_names(graph), "decode"), 1);
}

TEST(a_pass_that_makes_a_cycle_is_named) {
  struct CyclePass final : GraphPass {
    [[nodiscard]] std::string name() const override { return "careless"; }
    void run(Graph& graph) const override { graph.nodes.back().inputs = graph.outputs; }
  };
  const PassPipeline pipeline = {std::nullopt, {std::make_shared<CyclePass>()}};
  CHECK_THROWS(pipeline.run(graph_of({full({2}, 1)}, [](In x) { return exp(x[0]); })),
               "careless: a pass made a cycle through exponential");
}

Comparison fused_cases(double tolerance) {
  const Layer layer;
  Comparison cases;
  for (const Tensor& x : {layer.x, slice(layer.x, 0, 0, 1)}) {
    const std::string of_x = " of " + to_string(x.shape());
    cases.add("projection" + of_x, {x}, [=](In in) { return layer.projection(in[0]); }, tolerance);
    cases.add("gate" + of_x, {x}, [=](In in) { return layer.gate(in[0]); }, tolerance);
    cases.add("siblings" + of_x, {x}, [=](In in) { return layer.siblings(in[0]); }, tolerance);
  }
  return cases;
}

TEST(fused_ops_run_as_portable_code) {
  fused_cases(Comparison::kRounding).check(TargetOptimizers::find("generic"));
}

TEST(fused_ops_run_as_tuned_kernels) {
  // 8-bit activations err by 0.4% of a product's deviation, which is below its peak.
  fused_cases(0.02).check(tuned_target());
}

}  // namespace
}  // namespace packlane::testing
