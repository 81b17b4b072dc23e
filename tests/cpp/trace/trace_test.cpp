// What a tape records, and what the graph built from it carries.
#include "comparison.h"
#include "gguf_builder.h"
#include "graph_queries.h"
#include "packlane/gguf/loader.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

const std::string kPath = "blk.3.attn_q.weight";

Tensor tiled_weight() {
  const Tensor weight = RandomTensors(30).weight(find_format("Q5_1"), {5, 96});
  return in_order(weight, BlockOrder::row_tiles(8)).named(kPath);
}

TEST(a_tensor_ref_carries_identity_encoding_and_order) {
  const Tensor weight = tiled_weight();
  Trace trace("main");
  const Tape tape = trace.finish({gather(weight, trace.input({{2}, DType::kI32}))});
  const std::vector<TensorRef>& operands = tape.entries.back().operands;
  CHECK_EQ(operands[0].identity(), kPath);
  CHECK_EQ(operands[0].encoding(), find_encoding("Q5_1"));
  CHECK_EQ(operands[0].block_order(), BlockOrder::row_tiles(8));
  CHECK(!operands[1].identity() && !operands[1].encoding() && !operands[1].block_order());
}

TEST(weights_and_inputs_put_their_facts_on_every_edge) {
  const Tensor weight = tiled_weight();
  for (const NodeKind kind : {NodeKind::kWeight, NodeKind::kInput}) {
    Trace trace("main");
    const Tensor source = kind == NodeKind::kInput ? trace.input(weight.spec()) : weight;
    const Tensor rows = gather(source, iota(2));
    Graph graph = build_graph(trace.finish({linear(rows, source), slice(source, 0, 1, 2)}));
    SharedWeightEliminationPass().run(graph);
    Names readers;
    for (const Edge& edge : graph.edges()) {
      if (graph.nodes[edge.source.node].kind == kind) {
        const Node& reader = graph.nodes[edge.consumer];
        readers.emplace_back(reader.name());
        for (const TensorSpec& spec : {edge.spec, graph.nodes[edge.source.node].outputs[0],
                                       graph.input_specs(reader)[edge.operand]}) {
          CHECK_EQ(spec.identity(), kPath);
          CHECK_EQ(spec.tensor_encoding(), find_encoding("Q5_1"));
          CHECK_EQ(spec.block_order(), BlockOrder::row_tiles(8));
        }
      }
    }
    CHECK_EQ(readers, Names{"gather", "transpose", "slice"});
  }
}

TEST(a_q4_k_weight_from_a_file_reaches_the_matmul_and_runs) {
  RandomTensors random(31);
  const Tensor original = random.weight(find_format("Q4_K"), {5, 768});
  const Tensor x = random.floats({2, 768});
  const check::TempFolder folder;
  const GgufFile file(GgufBuilder().tensor(kPath, original).write(folder / "model.gguf"));
  const Tensor loaded = load_weight(file, kPath);
  Comparison cases;
  cases.add("linear", {x}, [&](const Tensors& in) {
    return linear(in[0], in[0].is_traced() ? loaded : original);
  });

  const Graph traced = cases.graph();
  CHECK_EQ(traced.input_specs(only_node(traced, "matmul"))[1].tensor_encoding(),
           find_encoding("Q4_K"));
  const Graph resolved = dag_pipeline_for("generic").run(traced).graph();
  const TensorSpec operand = resolved.input_specs(only_node(resolved, "linear"))[1];
  CHECK_EQ(operand.tensor_encoding(), find_encoding("Q4_K"));
  CHECK_EQ(operand.identity(), kPath);
  cases.check(TargetOptimizers::find("generic"));
}

TEST(a_traced_tensor_is_of_use_only_in_its_trace) {
  Trace first("first");
  const Tensor x = first.input({{2}});
  CHECK_THROWS(x.to_floats(), "a traced tensor has no values");
  CHECK_THROWS(first.update(x, x + 1), "only a tensor from Trace::state");
  first.finish({x});
  CHECK_THROWS(first.input({{2}}), "the trace has finished");
  CHECK_THROWS(x + 1, "a trace that has ended");
  const Trace second("second");
  CHECK_THROWS(x + 1, "a tensor of another trace was used in 'second'");
}

TEST(an_abandoned_trace_stops_recording) {
  {
    const Trace trace("abandoned");
    CHECK(iota(2).is_traced());
  }
  CHECK_EQ(iota(2).to_ints(), std::vector<int32_t>{0, 1});
}

}  // namespace
}  // namespace packlane::testing
