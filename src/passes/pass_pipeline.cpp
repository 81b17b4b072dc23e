#include <utility>

#include "base/text.h"
#include "ops/packed/packed_product.h"
#include "packlane/passes/passes.h"
#include "passes/convolutions.h"
#include "passes/packed_operands.h"

namespace packlane {
namespace {

std::vector<size_t> decoded_matrices(const Graph& graph, const Node& node) {
  std::vector<size_t> operands;
  for (size_t i = 0; i < node.inputs.size() && node.op->is_product; ++i) {
    const TensorSpec& spec = graph.spec(node.inputs[i]);
    if (spec.is_packed() && !has_packed_product(spec)) {
      operands.push_back(i);
    }
  }
  return operands;
}

/// Sends each op that has a kernel to it. It leaves alone what a target's pass has assigned.
class BackendAssignmentPass final : public GraphPass {
 public:
  explicit BackendAssignmentPass(const Target& target)
      : backend_(target.active_backend()), is_compiled_by_iree_(!target.iree_flags.empty()) {}

  [[nodiscard]] std::string name() const override { return "backend-assignment"; }

  void run(Graph& graph) const override {
    for (Node& node : graph.nodes) {
      if (node.kind == NodeKind::kOp && !node.backend) {
        node.backend = backend_.kernel_for(node, graph.input_specs(node)) != nullptr
                           ? backend_.name
                           : kPortableBackend;
      }
      // XLA decodes a strip of rows at a time, and another compiler may have kernels of its own.
      if (node.backend == kPortableBackend && is_compiled_by_iree_) {
        node.decoded_operands = decoded_matrices(graph, node);
      }
    }
  }

 private:
  const Backend& backend_;
  bool is_compiled_by_iree_;
};

}  // namespace

ResolvedComputeGraph PassPipeline::run(Graph graph, const Observer& observe) const {
  for (const auto& pass : passes) {
    within(pass->name(), [&] {
      pass->run(graph);
      graph.prune();
    });
    if (observe) {
      observe(pass->name(), graph);
    }
  }
  return ResolvedComputeGraph(std::move(graph), target, instruction_set, lowering);
}

PassPipeline dag_pipeline_for(const std::optional<Target>& target) {
  const bool fuses = !target || target->fuses_ops;
  PassPipeline pipeline = {
      std::nullopt,
      {std::make_shared<ConvolutionPass>(fuses), std::make_shared<SharedWeightEliminationPass>(),
       std::make_shared<TransposeEliminationPass>(),
       std::make_shared<LayoutAssignmentPass>(target)}};
  if (fuses) {
    pipeline.passes.push_back(std::make_shared<LLMFusionPass>());
  }
  if (target) {
    pipeline.target = target->name;
    pipeline.instruction_set = target->instruction_set;
    pipeline.lowering = {&target->active_backend(), target->has_globals};
    pipeline.passes.insert(pipeline.passes.end(), target->passes.begin(), target->passes.end());
  }
  pipeline.passes.push_back(std::make_shared<PackedOperandsPass>());
  if (target) {
    pipeline.passes.push_back(std::make_shared<BackendAssignmentPass>(*target));
  }
  return pipeline;
}

PassPipeline dag_pipeline_for(std::string_view target) {
  return dag_pipeline_for(TargetOptimizers::find(target));
}

}  // namespace packlane
