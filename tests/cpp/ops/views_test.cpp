// Views of packed weights: what they pass on, which stay packed, and what they compute.
#include "comparison.h"
#include "graph_queries.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

/// From a weight [12, 96] to the right operand of a matmul.
struct Chain {
  std::string name;
  std::function<Tensor(const Tensor&)> view;
  /// The op for which the weight is decoded, or nothing if it stays packed.
  std::optional<std::string> decoded_for = std::nullopt;
};

std::vector<Chain> chains() {
  using W = const Tensor&;
  return {
      {"transpose", [](W w) { return transpose(w); }},
      {"three transposes", [](W w) { return transpose(transpose(transpose(w))); }},
      {"rows of a whole tile", [](W w) { return transpose(slice(w, 0, 0, 8)); }},
      {"the last rows", [](W w) { return transpose(slice(w, 0, 8, 12)); }},
      {"rows across tiles", [](W w) { return transpose(slice(w, 0, 3, 10)); }},
      {"columns of whole blocks", [](W w) { return transpose(slice(w, 1, 32, 96)); }},
      {"a concat of rows", [](W w) { return transpose(concat({w, w}, 0)); }},
      {"a concat of tiles", [](W w) { return transpose(concat({slice(w, 0, 0, 8), w}, 0)); }},
      {"a concat of columns", [](W w) { return transpose(concat({w, w}, 1)); }},
      {"a reshape into whole blocks", [](W w) { return transpose(reshape(w, {18, 64})); }},
      {"unsqueeze and squeeze", [](W w) { return transpose(squeeze(unsqueeze(w, 1), 1)); }},
      {"a permutation of rows",
       [](W w) {
         return transpose(reshape(transpose(reshape(w, {3, 4, 96}), {1, 0, 2}), {12, 96}));
       }},
      {"no transpose", [](W w) { return w; }, "matmul"},
      {"columns within blocks", [](W w) { return transpose(slice(w, 1, 5, 69)); }, "slice"},
      {"a reshape across blocks", [](W w) { return transpose(reshape(w, {24, 48})); }, "reshape"},
      {"a reshaped transpose", [](W w) { return transpose(reshape(transpose(w), {12, 96})); },
       "transpose"},
  };
}

Tensor q8_weight(uint32_t seed = 20) {
  return RandomTensors(seed).weight(find_format("Q8_0"), {12, 96}).named("w");
}

Tensor input_for(const Chain& chain, const Tensor& weight) {
  return RandomTensors(21).floats({2, chain.view(weight).size(0)});
}

Function product_through(const Chain& chain, const Tensor& weight) {
  return [=](const Tensors& in) { return matmul(in[0], chain.view(weight)); };
}

Graph resolved(const Graph& graph) {
  return dag_pipeline_for("generic").run(graph).graph();
}

TEST(the_encoding_and_order_reach_the_matmul) {
  const Tensor weight = in_order(q8_weight(), BlockOrder::input_block_major());
  for (const Chain& chain : chains()) {
    const check::Context context(chain.name);
    const Graph graph = graph_of({input_for(chain, weight)}, product_through(chain, weight));
    const TensorSpec operand = graph.input_specs(only_node(graph, "matmul"))[1];
    CHECK_EQ(operand.tensor_encoding(), find_encoding("Q8_0"));
    CHECK_EQ(operand.block_order(), BlockOrder::input_block_major());
  }
}

TEST(a_cast_and_a_concat_of_unlike_encodings_pass_nothing_on) {
  const Tensor q8 = q8_weight();
  const Tensor q4 = RandomTensors(22).weight(find_format("Q4_0"), {4, 96}).named("q4");
  const Graph widened = graph_of({}, [&](const Tensors&) { return cast(q8, DType::kF32); });
  CHECK(!widened.spec(widened.outputs[0]).tensor_encoding());
  const Graph joined = graph_of({}, [&](const Tensors&) { return concat({q8, q4}, 0); });
  CHECK(!joined.spec(joined.outputs[0]).tensor_encoding());
  CHECK_EQ(find_expansions(resolved(joined)),
           std::vector<Expansion>{
               {"w", "Q8_0", 12 * 96 * 4, "this concat cannot work on whole blocks"},
               {"q4", "Q4_0", 4 * 96 * 4, "this concat cannot work on whole blocks"}});
}

TEST(only_views_that_break_blocks_are_decoded_reported_and_refused) {
  const Tensor weight = q8_weight();
  for (const Chain& chain : chains()) {
    const check::Context context(chain.name);
    const Graph graph =
        resolved(graph_of({input_for(chain, weight)}, product_through(chain, weight)));
    if (chain.decoded_for) {
      const std::string reason = "this " + *chain.decoded_for + " cannot work on whole blocks";
      CHECK_EQ(find_expansions(graph), std::vector<Expansion>{{"w", "Q8_0", 12 * 96 * 4, reason}});
      CHECK_THROWS(refuse_expansions(graph), "tensor 'w' (Q8_0) is decoded to");
    } else {
      refuse_expansions(graph);
      CHECK_EQ(graph.input_specs(only_node(graph, "linear"))[1].tensor_encoding(),
               find_encoding("Q8_0"));
    }
  }
}

TEST(a_weight_on_the_left_of_a_matmul_stays_packed) {
  const Tensor weight = q8_weight();
  for (const Shape& shape : {Shape{96}, Shape{96, 3}}) {
    const Graph graph = resolved(
        graph_of({full(shape, 1)}, [&](const Tensors& in) { return matmul(weight, in[0]); }));
    CHECK(find_expansions(graph).empty());
    CHECK_EQ(graph.input_specs(only_node(graph, "linear"))[1].identity(), "w");
  }
}

/// The eager side views plain floats, so it shares no code with the views of packed bytes.
void add_chains(Comparison& cases, const Tensor& weight, double tolerance) {
  const Tensor floats = cast(weight, DType::kF32);
  for (const Chain& chain : chains()) {
    cases.add(
        chain.name + " of " + to_string(weight.spec()), {input_for(chain, floats)},
        [=](const Tensors& in) {
          return matmul(in[0], chain.view(in[0].is_traced() ? weight : floats));
        },
        tolerance);
  }
}

TEST(every_chain_computes_the_right_numbers) {
  Comparison cases;
  for (const BlockOrder order : sample_orders()) {
    add_chains(cases, in_order(q8_weight(), order).named(order.name()), Comparison::kRounding);
  }
  const Tensor q8 = q8_weight();
  const Tensor q4 = RandomTensors(22).weight(find_format("Q4_0"), {4, 96});
  const Tensor other_order = in_order(q8_weight(23), BlockOrder::row_tiles(8)).named("other");
  const Tensor x = RandomTensors(24).floats({2, 96});
  cases.add("unlike encodings", {x},
            [=](const Tensors& in) { return linear(in[0], concat({q8, q4}, 0)); });
  cases.add("unlike orders", {x},
            [=](const Tensors& in) { return linear(in[0], concat({other_order, q8}, 0)); });
  cases.add("cast", {x}, [=](const Tensors& in) { return linear(in[0], cast(q8, DType::kF16)); });
  cases.add("on the left", {x}, [=](const Tensors& in) { return matmul(q8, transpose(in[0])); });
  cases.add("a packed input", {x, other_order.named("input")},
            [](const Tensors& in) { return linear(in[0], in[1]); });
  cases.add("a packed output", {}, [=](const Tensors&) { return slice(other_order, 0, 1, 10); });
  cases.check(TargetOptimizers::find("generic"));
}

TEST(every_chain_feeds_the_tuned_kernels) {
  // Rounding to 8 bits errs by 1 / (127 * sqrt(12)) of the peak of a uniform input, which is 0.4%
  // of its deviation. So does the product, whose peak is above its deviation: 2% is five
  // deviations.
  constexpr double kInt8Tolerance = 0.02;
  Comparison cases;
  add_chains(cases, q8_weight(), kInt8Tolerance);
  cases.check(tuned_target());
}

}  // namespace
}  // namespace packlane::testing
