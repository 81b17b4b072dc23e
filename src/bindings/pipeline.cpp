#include <algorithm>

#include "backends/builtin_targets.h"
#include "backends/cpu/host.h"
#include "backends/cpu/objects.h"
#include "base/text.h"
#include "bindings/bindings.h"
#include "graph/drawing.h"
#include "pipeline/eager.h"
#include "pipeline/entry_points.h"
#include "pipeline/plan.h"
#include "pipeline/traced/stored_program.h"
#include "pipeline/verify.h"

namespace packlane::bindings {
namespace {

using Path = std::filesystem::path;

void bind_compiler(nb::module_& module) {
  nb::class_<StableHloModule>(module, "Module")
      .def_ro("iree_flags", &StableHloModule::iree_flags)
      .def("entry_points", [](const StableHloModule& self) { return to_python(self.entry_points); })
      .def("tensors",
           [](const StableHloModule& self) {
             nb::dict tensors;
             for (const auto& [name, spec] : self.tensors) {
               tensors[to_python(name)] = to_python(spec);
             }
             return tensors;
           })
      .def("write_text",
           [](const StableHloModule& self, const Path& folder) { write_module_text(self, folder); })
      .def(
          "write_archive",
          [](const StableHloModule& self, const Path& path, const ProgressCallback& progress) {
            write_archive(path, self.parameters, progress);
          },
          WithoutGil());

  nb::class_<Target>(module, "Target")
      .def_ro("name", &Target::name)
      .def_ro("tuned_kernels", &Target::tuned_kernels)
      .def_ro("device", &Target::device)
      .def_ro("instruction_set", &Target::instruction_set)
      .def_prop_ro("order",
                   [](const Target& target) {
                     return target.feed_order.value_or(BlockOrder::row_major()).name();
                   })
      .def_prop_ro("rounds_activations",
                   [](const Target& target) {
                     return std::ranges::any_of(
                         target.active_backend().kernels,
                         [](const Kernel& one) { return one.tolerance > 0; });
                   })
      .def_ro("iree_flags", &Target::iree_flags);
  nb::class_<CompiledModel>(module, "CompiledModel")
      .def_ro("module", &CompiledModel::module)
      .def_ro("target", &CompiledModel::target)
      .def_ro("manifest", &CompiledModel::manifest)
      .def_ro("graphs", &CompiledModel::graphs)
      .def_ro("report", &CompiledModel::report);

  nb::class_<ModelProgram>(module, "ModelProgram")
      .def("__init__",
           [](ModelProgram* self, const GgufFile& file, const CompileOptions& options) {
             new (self) ModelProgram(file, options, ModelProgram::Weights::kUnread);
           })
      .def_prop_ro("options", &ModelProgram::options)
      .def_prop_ro("context", &ModelProgram::context)
      .def_prop_ro("generates",
                   [](const ModelProgram& self) { return self.model().task == Task::kGenerate; })
      .def_prop_ro("vocabulary", [](const ModelProgram& self) { return self.model().vocabulary; })
      .def(
          "eager_result",
          [](const ModelProgram& self, const std::vector<int32_t>& tokens) {
            return eager_result(self, tokens).to_floats();
          },
          WithoutGil());

  module.def("compile_model", compile_model, WithoutGil());
  module.def("compile_program", compile_program, WithoutGil());
  module.def("set_kernel_builder", [](std::vector<std::string> sets, std::vector<std::string> names,
                                      decltype(KernelBuilder::build) build) {
    set_kernel_builder({std::move(sets), std::move(names), std::move(build)});
  });
  module.def("find_target", TargetOptimizers::find);
  module.def("target_names", TargetOptimizers::names);
  module.def("is_unbuilt_cpu_target", is_unbuilt_cpu_target);
  module.def("host_can_run", host_can_run);
  module.def("draw_layer", [](const GgufFile& file, const CompileOptions& options) {
    const ModelProgram program(file, options);
    Graph graph = program.model().task == Task::kGenerate ? trace_decode(program)
                                                          : trace_batch(program, program.context());
    return draw_graph(program.resolve(std::move(graph)).graph(), "blk.0.");
  });
}

void bind_plan(nb::module_& module) {
  nb::class_<MemoryPlan>(module, "MemoryPlan")
      .def_ro("context", &MemoryPlan::context)
      .def_ro("scratch_bytes", &MemoryPlan::scratch_bytes)
      .def_rw("runtime_bytes", &MemoryPlan::runtime_bytes)
      .def_prop_ro("cache_bytes",
                   [](const MemoryPlan& plan) { return plan.cache_bytes(plan.context); })
      .def_prop_ro("weight_bytes", &MemoryPlan::weight_bytes)
      .def_prop_ro("total_bytes", &MemoryPlan::total_bytes)
      .def("shortfall", &MemoryPlan::shortfall)
      .def("weights", [](const MemoryPlan& plan) {
        nb::dict weights;
        for (const TensorSpec& weight : plan.weights) {
          weights[to_python(weight.identity().value_or(""))] = to_python(weight);
        }
        return weights;
      });
  module.def("plan_memory", nb::overload_cast<const GgufFile&, const CompileOptions&>(plan_memory));
}

void bind_verifier(nb::module_& module) {
  module.def("eager_logits", [](const GgufFile& file, const CompileOptions& options,
                                const std::vector<int32_t>& tokens) {
    return eager_logits(file, options, tokens).to_floats();
  });
  nb::class_<Comparison>(module, "Comparison")
      .def_ro("layer", &Comparison::layer)
      .def_ro("op", &Comparison::op)
      .def_ro("error", &Comparison::error)
      .def_ro("tolerance", &Comparison::tolerance)
      .def_prop_ro("diverges", &Comparison::diverges);
  nb::class_<Verifier>(module, "Verifier")
      .def(nb::init<const GgufFile&, const CompileOptions&>())
      .def_prop_ro("probe", &Verifier::probe)
      .def("run", &Verifier::run);
  nb::class_<StoredProgram>(module, "StoredProgram")
      .def("__init__",
           [](StoredProgram* self, const Path& folder) { new (self) StoredProgram(folder); })
      .def("plan", [](const StoredProgram& self) { return plan_memory(self.functions()); })
      .def("draw",
           [](const StoredProgram& self) { return draw_graph(self.functions()[0].graph(), ""); })
      .def("probe", &StoredProgram::probe)
      .def("verify", &StoredProgram::verify)
      .def("compare_results", &StoredProgram::compare_results);
}

}  // namespace

void bind_pipeline(nb::module_& module) {
  bind_compiler(module);
  bind_plan(module);
  bind_verifier(module);
}

}  // namespace packlane::bindings
