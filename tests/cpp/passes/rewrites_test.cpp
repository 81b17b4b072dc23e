// What each pass makes of a graph. The interpreter shows that the values stay.
#include "attention_calls.h"
#include "comparison.h"
#include "graph/interpreter.h"
#include "graph_queries.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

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

  [[nodiscard]] Tensor sandwich(const Tensor& input) const {
    return input + rms_norm(linear(input, first) * 0.5 + bias, norm, 0.25);
  }

  [[nodiscard]] Tensor plain(const Tensor& input) const {
    return gelu_tanh(linear(layer_norm(input, norm, bias, 1e-5), second, bias));
  }

  [[nodiscard]] Tensor joint_gate(const Tensor& input) const {
    const Tensors halves = split(linear(input, first, bias), {32, 32});
    return gelu_tanh(halves[0]) * halves[1];
  }

  [[nodiscard]] Tensor swapped_parts(const Tensor& input, int64_t cut) const {
    const Tensors parts = split(linear(input, second, bias), {cut, 64 - cut});
    return concat({parts[1], parts[0]}, 1);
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

TEST(a_scale_and_a_norm_after_the_product_fold_into_it) {
  const Layer layer;
  const Graph graph = fused({layer.x}, [&](In x) { return layer.sandwich(x[0]); });
  CHECK_EQ(op_names(graph), Names{"full", "linear"});
  CHECK_EQ(roles_of(graph, "linear"), "x,weight,scale,bias,post_norm,residual");
}

TEST(a_scale_after_a_bias_or_a_norm_is_not_folded) {
  const Layer layer;
  CHECK_EQ(
      op_names(fused({layer.x}, [&](In x) { return linear(x[0], layer.first, layer.bias) * 2; })),
      Names{"linear", "full", "multiply"});
  CHECK_EQ(
      op_names(fused({layer.x},
                     [&](In x) { return rms_norm(linear(x[0], layer.first), layer.norm, 1) * 2; })),
      Names{"linear", "full", "multiply"});
}

TEST(a_layer_norm_and_gelu_fold_into_the_product) {
  const Layer layer;
  const Graph graph = fused({layer.x}, [&](In x) { return layer.plain(x[0]) + x[0]; });
  CHECK_EQ(op_names(graph), Names{"linear", "add"});
  CHECK_EQ(roles_of(graph, "linear"), "x,norm,norm_bias,weight,bias");
}

TEST(a_split_folds_if_its_parts_start_at_tiles) {
  const Layer layer;
  const auto ops_of = [&](const Function& function) {
    return op_names(fused({layer.x}, function));
  };
  CHECK_EQ(ops_of([&](In x) { return layer.joint_gate(x[0]); }), Names{"gated_linear"});
  CHECK_EQ(ops_of([&](In x) { return layer.swapped_parts(x[0], 24); }), Names{"linear", "concat"});
  CHECK_EQ(ops_of([&](In x) { return layer.swapped_parts(x[0], 20); }),
           Names{"linear", "split", "concat"});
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

TEST(the_span_passes_through_any_op_that_works_row_by_row) {
  const Tensor weight = RandomTensors(1).weight(find_format("Q8_0"), {32, 32});
  const Graph graph = graph_of({full({4, 32}, 0), iota(2)}, [&](const Tensors& in) {
    const Tensor x = valid_rows(in[0], {{4}, in[1]});
    return linear(sigmoid(x) * exp(x), weight);
  });
  const Graph fused = dag_pipeline_for("generic").run(graph).graph();
  CHECK_EQ(only_node(fused, "linear").attributes.word("operands"), "x,weight,span");
}

TEST(head_norms_and_rotations_fold_into_attention_and_the_span_reaches_products) {
  Layer layer;
  const Tensor angles = layer.random.floats({3, 16});
  const Tensor query_norm = layer.random.floats({32});
  const Tensor key_norm = layer.random.floats({32});
  const Tensor empty = full({2, 8, 32}, 0, DType::kF16);
  const Tensor span({2}, std::vector<int32_t>{2, 3});
  const Graph graph = fused({layer.x, span, angles}, [&](In in) {
    const RotaryAngles turn = {cos(in[2]), sin(in[2]), true};
    const Tensor x = valid_rows(in[0], {{in[0].size(0)}, in[1]});
    KvCache cache = {empty, empty};
    const Tensor queries = head_norm(linear(x, layer.first), query_norm, 0.5);
    const Tensor keys = head_norm(x, key_norm, 0.5);
    return attention(rotary(queries, turn, 32), rotary(keys, turn, 32), x, cache, in[1], {0.1});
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
    cases.add("sandwich" + of_x, {x}, [=](In in) { return layer.sandwich(in[0]); }, tolerance);
    cases.add("plain" + of_x, {x}, [=](In in) { return layer.plain(in[0]); }, tolerance);
    cases.add("joint gate" + of_x, {x}, [=](In in) { return layer.joint_gate(in[0]); }, tolerance);
    cases.add(
        "parts" + of_x, {x}, [=](In in) { return layer.swapped_parts(in[0], 24); }, tolerance);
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
