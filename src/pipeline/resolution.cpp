#include "pipeline/resolution.h"

#include <algorithm>

#include "backends/stablehlo/typed_weights.h"
#include "base/files.h"
#include "base/text.h"
#include "irpa/layout_facts.h"
#include "passes/sharding.h"
#include "tensor/storage.h"

namespace packlane {

Target chosen_target(const CompileOptions& options) {
  const Target named = TargetOptimizers::find(options.target);
  const Target target = options.kernels == KernelChoice::kTuned ? named.tuned() : named;
  if (options.kernels == KernelChoice::kTuned && options.quant_types) {
    fail("quantized types need the portable lowering");
  }
  Target chosen = options.kernels == KernelChoice::kPortable || options.quant_types
                      ? target.portable()
                      : target;
  if (options.quant_types) {
    chosen.passes.push_back(std::make_shared<QuantTypesPass>());
  }
  if (chosen.device == "vulkan" && !chosen.tuned_kernels && options.block_order &&
      options.block_order->has_field_planes()) {
    fail("IREE computes wrong products for Vulkan in the order ", options.block_order->name());
  }
  if (options.shard != 1) {
    if (target.name != "xla") {
      fail("sharding needs the target xla, not ", target.name);
    }
    chosen.passes.push_back(std::make_shared<ShardingPass>(options.shard));
  }
  return chosen;
}

WeightPolicy policy_for(const Target& target, const CompileOptions& options) {
  const auto takes = [takes_matrix =
                          target.active_backend().takes_matrix](const TensorSpec& weight) {
    if (weight.rank() != 2 && weight.rank() != 3) {
      return !weight.is_packed();
    }
    return takes_matrix != nullptr ? takes_matrix(weight) : format_of(weight) != nullptr;
  };
  WeightPolicy policy = {
      .profile = find_profile(options.profile),
      .capabilities = {.takes = takes, .feed_order = target.feed_order, .target = target.name},
      .forced_order = options.block_order};
  policy.profile.strict = policy.profile.strict || options.strict;
  return policy;
}

ResolvedComputeGraph resolve_graph(Graph graph, const Target& target,
                                   const CompileOptions& options) {
  PassPipeline::Observer observe;
  if (const std::optional<std::string>& folder = options.dump_passes) {
    create_folder(*folder);
    observe = [folder = *folder, step = 0](const std::string& pass, const Graph& state) mutable {
      write_file(text(folder, "/", state.name, ".", step++, ".", pass, ".txt"), to_string(state));
    };
    observe("trace", graph);
  }
  ResolvedComputeGraph resolved = dag_pipeline_for(target).run(std::move(graph), observe);
  if (policy_for(target, options).profile.strict) {
    refuse_expansions(resolved.graph());
    refuse_untyped_weights(resolved.graph());
  }
  return resolved;
}

Manifest::StoredTensor stored_tensor(const TensorSpec& spec) {
  return {storage_name(spec), spec.stored_bytes(), layout_facts(spec), decision_facts(spec)};
}

CompiledModel compiled_model(StableHloModule module, const Target& target, Manifest manifest) {
  manifest.iree_flags = target.iree_flags;
  if (!manifest.iree_flags.empty()) {
    std::ranges::copy(module.iree_flags, std::back_inserter(manifest.iree_flags));
  }
  manifest.entry_points = module.entry_points;
  manifest.kernel_work = module.kernel_work;
  for (const auto& [name, spec] : module.tensors) {
    manifest.tensors[name] = stored_tensor(spec);
  }
  return {std::move(module), target,  manifest.architecture, manifest.context, manifest.report,
          manifest.pooling,  manifest};
}

}  // namespace packlane
