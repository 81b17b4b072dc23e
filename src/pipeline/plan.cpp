#include "pipeline/plan.h"

#include <algorithm>

#include "backends/stablehlo/typed_weights.h"
#include "packlane/memory/weight_decision.h"
#include "pipeline/entry_points.h"

namespace packlane {
namespace {

/// What an op needs while it runs, besides its operands and results.
int64_t working_bytes(const Graph& graph, const Node& node, const Backend& backend) {
  if (node.kind != NodeKind::kOp) {
    return 0;
  }
  const TensorSpecs operands = graph.input_specs(node);
  const Kernel* kernel = backend.kernel_for(node, operands);
  const auto bytes =
      kernel != nullptr && kernel->emit != nullptr ? kernel->scratch_bytes : node.op->scratch_bytes;
  return bytes != nullptr ? bytes(operands, node.attributes) : 0;
}

/// The most that is alive at once.
int64_t scratch_bytes(const Graph& graph, const Backend& backend) {
  const auto result_bytes = [&graph](NodeId id) {
    const Node& node = graph.nodes[id];
    int64_t bytes = 0;
    for (size_t i = 0; i < fresh_results(node); ++i) {
      bytes += node.outputs[i].stored_bytes();
    }
    return bytes;
  };
  std::vector<size_t> uses = graph.use_counts();
  for (const Graph::Update& update : graph.updates) {
    --uses[update.value.node];
  }
  int64_t alive = 0;
  int64_t peak = 0;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    alive += result_bytes(id);
    peak = std::max(peak, alive + working_bytes(graph, graph.nodes[id], backend));
    for (const Value input : graph.nodes[id].inputs) {
      alive -= --uses[input.node] == 0 ? result_bytes(input.node) : 0;
    }
  }
  return peak;
}

}  // namespace

TensorSpecs named_specs(const std::vector<ResolvedComputeGraph>& functions, NodeKind kind) {
  TensorSpecs specs;
  std::set<std::string> names;
  for (const ResolvedComputeGraph& function : functions) {
    for (const Node& node : function.graph().nodes) {
      const std::optional<std::string> name = node.outputs[0].identity();
      if (node.kind == kind && name && names.insert(*name).second) {
        specs.push_back(node.outputs[0]);
      }
    }
  }
  return specs;
}

MemoryPlan plan_memory(const std::vector<ResolvedComputeGraph>& functions) {
  MemoryPlan plan = {.weights = named_specs(functions, NodeKind::kWeight)};
  int64_t state_bytes = 0;
  for (const TensorSpec& state : named_specs(functions, NodeKind::kState)) {
    state_bytes += state.stored_bytes();
  }
  plan.cache_bytes = [state_bytes](int64_t /*context*/) { return state_bytes; };
  for (const ResolvedComputeGraph& function : functions) {
    plan.scratch_bytes =
        std::max(plan.scratch_bytes, scratch_bytes(function.graph(), *function.lowering().backend));
  }
  return plan;
}

MemoryPlan plan_memory(const GgufFile& file, const CompileOptions& options) {
  const auto program =
      std::make_shared<const ModelProgram>(file, options, ModelProgram::Weights::kUnread);
  return within(file.path(), [&] {
    MemoryPlan plan = {.context = program->context()};
    for (const GgufTensor& tensor : file.tensors()) {
      if (program->weight_names().contains(tensor.name)) {
        plan.weights.push_back(resolve_weight(tensor.spec, program->policy()).spec);
      }
    }
    plan.cache_bytes = [program](int64_t context) {
      int64_t bytes = 0;
      for (const StateSpec& state : program->states_for(context)) {
        bytes += state.bytes;
      }
      return bytes;
    };
    const auto resolve = [&](Graph graph) { return program->resolve(std::move(graph)); };
    const std::vector<ResolvedComputeGraph> functions = trace_entry_points(*program, resolve);
    if (const TensorSpecs read = named_specs(functions, NodeKind::kWeight);
        std::ranges::any_of(read, is_typed_part)) {
      plan.weights = read;
    }
    for (const ResolvedComputeGraph& function : functions) {
      // `head` serves only `logits` and `perplexity`, and a checkpoint is no scratch.
      if (const std::string& name = function.graph().name;
          name != "head" && !name.ends_with("_state")) {
        plan.scratch_bytes =
            std::max(plan.scratch_bytes,
                     scratch_bytes(function.graph(), program->target().active_backend()));
      }
    }
    return plan;
  });
}

}  // namespace packlane
