// The pipeline that a target gets, and the decisions that come out of it.
#include "comparison.h"
#include "graph_queries.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

class ClaimTanhPass final : public GraphPass {
 public:
  [[nodiscard]] std::string name() const override { return "claim-tanh"; }
  void run(Graph& graph) const override {
    for (Node& node : graph.nodes) {
      if (node.name() == "tanh") {
        node.backend = "table-unit";
      }
    }
  }
};

Target own_target() {
  return {.name = "own",
          .feed_order = BlockOrder::input_block_major(),
          .passes = {std::make_shared<ClaimTanhPass>()}};
}

Graph sample_graph() {
  RandomTensors random(40);
  const Format& q8 = find_format("Q8_0");
  const Tensor open = random.weight(q8, {32, 96}).named("open");
  const Tensor carried =
      in_order(random.weight(q8, {4, 32}), BlockOrder::row_major()).named("carried");
  const Tensor dense = random.weight(find_format("F16"), {32, 4}).named("dense");
  const Tensor vector = random.weight(q8, {32}).named("vector");
  return graph_of({random.floats({2, 96})}, [&](const Tensors& in) {
    return tanh(linear(linear(linear(in[0], open), carried), dense)) * vector;
  });
}

/// By the name of the weight.
std::map<std::string, std::string> decided_layouts(const ResolvedComputeGraph& resolved) {
  std::map<std::string, std::string> layouts;
  for (const Edge& edge : resolved.graph().edges()) {
    if (const auto order = resolved.resolved_layout(edge)) {
      layouts[edge.spec.identity().value_or("unnamed")] = order->name();
    }
  }
  return layouts;
}

Names backends(const ResolvedComputeGraph& resolved) {
  Names found;
  for (NodeId id = 0; id < resolved.graph().nodes.size(); ++id) {
    if (const auto backend = resolved.backend_assignment(id)) {
      found.push_back(std::string(resolved.graph().nodes[id].name()) + " on " + *backend);
    }
  }
  return found;
}

TEST(the_registry_takes_a_target_once) {
  Target target = own_target();
  target.name = "registered";
  CHECK_THROWS(dag_pipeline_for("registered"), "unknown target 'registered'; the known ones are");
  TargetOptimizers::add(target);
  CHECK_EQ(TargetOptimizers::find("registered").feed_order, BlockOrder::input_block_major());
  CHECK_EQ(dag_pipeline_for("registered").target, "registered");
  CHECK_THROWS(TargetOptimizers::add(target), "'registered' already");
}

TEST(a_target_is_found_in_any_letter_case_and_with_its_chip) {
  CHECK_EQ(TargetOptimizers::find("X86_64-V2").name, "x86-64-v2");
  CHECK_EQ(TargetOptimizers::find("Host").name, TargetOptimizers::find("host").name);
  const Target ada = TargetOptimizers::find("CUDA:SM_89");
  CHECK_EQ(ada.name, "cuda:sm_89");
  CHECK_EQ(ada.device, "cuda");
  CHECK_EQ(std::ranges::count(ada.iree_flags, "--iree-cuda-target=sm_89"), 1);
  CHECK_THROWS(TargetOptimizers::find("riscv64:big"), "riscv64 takes no chip");
  CHECK_THROWS(TargetOptimizers::find("rocm:"), "'' is not the name of a chip");
  CHECK_THROWS(TargetOptimizers::find("rocm:gfx942 -o x"), "is not the name of a chip");
  CHECK_THROWS(TargetOptimizers::add({.name = "Vulkan"}), "'Vulkan' already");
  CHECK_THROWS(TargetOptimizers::find("riscv64").tuned(), "target riscv64 has no tuned kernels");
  CHECK(ada.tuned_kernels && !ada.portable().tuned_kernels);
  CHECK_EQ(ada.portable().tuned().iree_flags, ada.iree_flags);
}

TEST(passes_run_in_the_documented_order) {
  Names seen;
  (void)dag_pipeline_for(own_target())
      .run(sample_graph(), [&](const std::string& pass, const Graph&) { seen.push_back(pass); });
  CHECK_EQ(seen, Names{"convolutions", "shared-weight-elimination", "transpose-elimination",
                       "layout-assignment", "llm-fusion", "claim-tanh", "packed-operands",
                       "backend-assignment"});
}

TEST(only_undecided_block_matrices_get_the_feed_order) {
  const ResolvedComputeGraph resolved = dag_pipeline_for(own_target()).run(sample_graph());
  CHECK_EQ(decided_layouts(resolved), std::map<std::string, std::string>{
                                          {"open", "INPUT_BLOCK_MAJOR"}, {"carried", "ROW_MAJOR"}});
}

TEST(a_backend_that_a_targets_pass_chose_stays) {
  CHECK_EQ(backends(dag_pipeline_for(own_target()).run(sample_graph())),
           Names{"linear on portable", "linear on portable", "linear on portable",
                 "tanh on table-unit", "decode on portable", "multiply on portable"});
}

TEST(tuned_kernels_get_only_the_weights_in_their_order) {
  const ResolvedComputeGraph resolved = dag_pipeline_for(tuned_target()).run(sample_graph());
  CHECK_EQ(decided_layouts(resolved),
           std::map<std::string, std::string>{{"open", "ROW_TILES_8"}, {"carried", "ROW_MAJOR"}});
  CHECK_EQ(backends(resolved),
           Names{"linear on tuned", "linear on portable", "linear on tuned", "tanh on portable",
                 "decode on portable", "multiply on portable"});
}

TEST(without_a_target_nothing_is_decided) {
  const PassPipeline pipeline = dag_pipeline_for(std::nullopt);
  const ResolvedComputeGraph resolved = pipeline.run(sample_graph());
  CHECK_EQ(decided_layouts(resolved), std::map<std::string, std::string>{{"carried", "ROW_MAJOR"}});
  CHECK_EQ(backends(resolved), Names{});

  PassPipeline shorter = pipeline;
  const auto assigns_layouts = [](const auto& pass) { return pass->name() == "layout-assignment"; };
  CHECK_EQ(std::erase_if(shorter.passes, assigns_layouts), 1);
  const std::string text = emit_module({resolved}).text;
  CHECK_EQ(text, emit_module({shorter.run(sample_graph())}).text);
  CHECK(text != module_of(sample_graph(), own_target()).text);
}

TEST(converters_see_the_target_and_the_backend) {
  Names seen;
  EmitOptions options;
  // A `dot` exists only inside decompositions.
  for (const char* op : {"tanh", "dot"}) {
    options.converters[op] = [&](ConversionContext& context, const Node& node,
                                 const SsaValues& in) {
      seen.push_back(context.target().value_or("none") + " " + node.backend.value_or("none"));
      return SsaValues{context.emit("own.op", in, "", node.outputs[0])};
    };
  }
  module_of(sample_graph(), own_target(), options);
  CHECK_EQ(seen, Names{"own none", "own none", "own none", "own table-unit"});
  seen.clear();
  module_of(sample_graph(), std::nullopt, options);
  CHECK_EQ(seen, Names(4, "none none"));
}

TEST(any_target_can_do_without_globals) {
  Target target = own_target();
  CHECK(module_of(sample_graph(), target).text.find("util.") != std::string::npos);
  target.has_globals = false;
  const StableHloModule module = module_of(sample_graph(), target);
  CHECK_EQ(module.text.find("util."), std::string::npos);
  CHECK_EQ(module.entry_points[0].weight_arguments.size(), module.parameters.size());
}

TEST(a_module_is_for_one_target) {
  Graph other = sample_graph();
  other.name = "other";
  CHECK_THROWS(emit_module({dag_pipeline_for(own_target()).run(sample_graph()),
                            dag_pipeline_for("generic").run(other)}),
               "the same target");
}

}  // namespace
}  // namespace packlane::testing
