#include <utility>

#include "base/text.h"
#include "packlane/passes/passes.h"
#include "backends/gpu/cuda_support.h"
#include "passes/packed_operands.h"
#include "backends/cpu/tuned_support.h"
#include "tensor/builtin_ops.h"
#include "ops/nn/experts.h"
#include "ops/nn/fused_linear.h"
#include "ops/packed/packed_product.h"

namespace packlane {
namespace {

std::vector<size_t> decoded_matrices(const Graph& graph, const Node& node) {
  std::vector<size_t> operands;
  const bool is_product =
      is_fused_linear(node.op) || node.op == &kMatmulOp || node.op == &kExpertsOp;
  for (size_t i = 0; i < node.inputs.size() && is_product; ++i) {
    const TensorSpec& spec = graph.spec(node.inputs[i]);
    if (spec.is_packed() && !has_packed_product(spec)) {
      operands.push_back(i);
    }
  }
  return operands;
}

/// Sends each op that has a tuned kernel to it. It leaves alone what a target's pass has assigned.
class BackendAssignmentPass final : public GraphPass {
 public:
  explicit BackendAssignmentPass(const Target& target)
      : tuned_kernels_(target.tuned_kernels),
        is_compiled_by_iree_(!target.iree_flags.empty()),
        has_kernel_(has_cpu_kernels(target) ? has_tuned_kernel : uses_cuda_kernel) {}

  [[nodiscard]] std::string name() const override { return "backend-assignment"; }

  void run(Graph& graph) const override {
    for (Node& node : graph.nodes) {
      if (node.kind == NodeKind::kOp && !node.backend) {
        node.backend =
            tuned_kernels_ && has_kernel_(graph, node) ? kTunedBackend : kPortableBackend;
      }
      // XLA decodes a strip of rows at a time, and another compiler may have kernels of its own.
      if (node.backend == kPortableBackend && is_compiled_by_iree_) {
        node.decoded_operands = decoded_matrices(graph, node);
      }
    }
  }

 private:
  bool tuned_kernels_;
  bool is_compiled_by_iree_;
  bool (*has_kernel_)(const Graph&, const Node&);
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
  return ResolvedComputeGraph(std::move(graph), target, instruction_set);
}

PassPipeline dag_pipeline_for(const std::optional<Target>& target) {
  PassPipeline pipeline = {
      std::nullopt,
      {std::make_shared<SharedWeightEliminationPass>(),
       std::make_shared<TransposeEliminationPass>(), std::make_shared<LayoutAssignmentPass>(target),
       std::make_shared<LLMFusionPass>()}};
  if (target) {
    pipeline.target = target->name;
    pipeline.instruction_set = target->instruction_set;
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
